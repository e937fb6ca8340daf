"""From a formula and data to a design: the predictors' processes, and each term's parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from xfda.data.names import listing
from xfda.data.panel import Panel
from xfda.engine import Source
from xfda.errors import DataError
from xfda.models.margin import Margin
from xfda.models.model import Model
from xfda.models.regression.formula import Atom, Formula
from xfda.models.regression.inputs import (
    Input,
    as_reading,
    inclusion,
    inputs_of,
    is_curve,
    offset_reading,
    present,
    weighted,
)
from xfda.models.study import Options, Study
from xfda.numerics.arrays import Floats, kronecker
from xfda.numerics.blocks import Block
from xfda.numerics.joint import Joint
from xfda.numerics.process import Process
from xfda.numerics.regression.design import CurvePart, Design, Part, ScalarPart, Term
from xfda.numerics.regression.inference import first_collinear
from xfda.numerics.regression.terms import curve_part

FEWEST_SUBJECTS = 5
MOST_COUPLED = 8  # curves; beyond this, each is predicted from its own measurements alone
MOST_COEFFICIENTS = 6000

# Makes the part for a curve: its kind, its place in the block, its process, and how many curves its term has.
PartMaker = Callable[[str, int, Process, int], CurvePart]


@dataclass(frozen=True)
class PartLabel:
    label: str
    input: int  # its first place in the block
    levels: tuple[str | float | bool, ...]  # of a factor's features; else empty


@dataclass(frozen=True)
class TermLabel:
    label: str
    parts: tuple[PartLabel, ...]


@dataclass(frozen=True)
class Specification:
    """What a fitted model needs in order to read data and to label its coefficients."""

    formula: str
    inputs: tuple[Input, ...]  # curves first
    offsets: tuple[Input, ...]
    response: Input
    margins: tuple[Margin, ...]  # of the inputs that have a process
    terms: tuple[TermLabel, ...]
    subject_dims: tuple[str, ...]
    subjects: int
    left_out: int


class Setup:
    """A block's variables are the inputs, then the weights, the offset and the response."""

    def __init__(self, panel: Panel, formula: Formula, options: Options) -> None:
        self.panel, self.formula = panel, formula
        kinds = {atom: is_curve(panel, atom) for atom in (formula.response, *formula.atoms, *formula.offsets)}
        self.curve_response, self._is_curve = kinds[formula.response], kinds
        needed = [atom.name for atom, curve in kinds.items() if not curve or atom == formula.response]
        has_factors = any(atom.role == "C" or panel.ds.variables[atom.name].dtype.kind not in "fiub" for atom in kinds)
        among = present(panel, needed) if has_factors else None
        self.inputs: list[Input] = []
        self.places: dict[Atom, tuple[int, ...]] = {}
        for atom in sorted(formula.atoms, key=lambda atom: not kinds[atom]):
            own = inputs_of(panel, atom, kinds[atom], among)
            self.inputs += [one for one in own if one not in self.inputs]
            self.places[atom] = tuple(map(self.inputs.index, own))
        self.curves = sum(one.variable.axis is not None for one in self.inputs)
        self.offsets = [inputs_of(panel, atom, False)[0] for atom in formula.offsets]
        self.responses = inputs_of(panel, formula.response, self.curve_response, among)

        readings = [one.reading(panel, strict=False) for one in self.inputs]
        weights = panel.weights(options.weights)
        offset = offset_reading(panel, self.offsets)
        response = self.responses[0].reading(panel, strict=False)
        include = inclusion([*readings[self.curves :], offset, response], weights).then(np.sign)
        self.study = Study(
            panel,
            [*readings, as_reading("weights", weights), offset, response],
            replace(options, weights=None),
            include,
            FEWEST_SUBJECTS,
        )
        self.subjects, self.response = self.study.census.subjects, len(readings) + 2
        level = self.study.census.surveys[-3].level
        self._weighted = partial(weighted, place=-3, factor=1 / level if self.curve_response else 1.0)
        self.sample = self._weighted(self.study.census.sample)

    @property
    def data(self) -> Source | None:
        """All the subjects; None where the sample holds them."""
        return None if self.study.census.whole else self.study.data().mapped(self._weighted)

    @property
    def responses_alone(self) -> Source | Block:
        """The weights, the offset and the response, without reading the predictors."""
        ends = range(self.response - 2, self.response + 1)
        return self.sample.only(*ends) if self.study.census.whole else self.study.data(*ends).mapped(self._weighted)

    @property
    def everything(self) -> Source | Block:
        return self.data or self.sample

    def predictors(self, default: bool) -> Model:
        """The curves' processes.

        For the `default` estimator, if some are sparse, all predictors, scalars too, inform each other.
        """
        model = self.study.model(range(self.curves), coupled=False, predictor=default)
        for margin, process in zip(model.margins, model.joint.processes, strict=True):
            if not process.varies:
                raise DataError(
                    f"The term {margin.name!r} does not vary: every subject has the same curve. Leave it out."
                )
        for atom, places in self.places.items():
            survey = self.study.census.surveys[places[0]]
            if not self._is_curve[atom] and survey.variance <= 1e-26 * survey.level**2:
                raise DataError(
                    f"The term {atom.label!r} does not vary: it is {survey.level:g} for every subject. Leave it out."
                )
        if not (default and is_sparse(model) and self.curves <= MOST_COUPLED):
            return model
        scalars = self.study.model(range(self.curves, len(self.inputs)), coupled=False)
        joint = Joint.independent(*model.joint.processes, *scalars.joint.processes)
        return self.study.coupled(
            replace(model, margins=model.margins + scalars.margins, joint=joint), range(len(self.inputs))
        )

    def design(self, model: Model, make: PartMaker, uncertain: bool = True) -> tuple[Design, tuple[TermLabel, ...]]:
        """Without `uncertain`, expected features are taken as known."""
        built = [(Term(()), TermLabel("Intercept", ()))] + [
            self._term(atoms, model, make) for atoms in self.formula.terms
        ]
        terms, labels = zip(*sorted(built, key=lambda pair: pair[0].timed), strict=True)
        counts = tuple(margin.measurements / margin.subjects * uncertain for margin in model.margins)
        design = Design(model.joint, terms, uncertain and is_sparse(model), counts)
        if design.size * (16 if self.curve_response else 1) > MOST_COEFFICIENTS:
            raise DataError(
                f"The model would have over {MOST_COEFFICIENTS:,} coefficients. Use fewer terms or levels, "
                "or a smaller basis=."
            )
        return design, labels

    def _term(self, atoms: tuple[Atom, ...], model: Model, make: PartMaker) -> tuple[Term, TermLabel]:
        label, known = ":".join(atom.label for atom in atoms), {frozenset(term) for term in [(), *self.formula.terms]}
        scalars, curves = ([atom for atom in atoms if self._is_curve[atom] == wanted] for wanted in (False, True))
        if len(curves) > 2 or (len(curves) == 2 and any(atom.role for atom in curves)):
            raise DataError(
                f"The term {label!r} has too many curves: an interaction takes two, "
                "or one that is concurrent or historical."
            )
        # Centring the scalars changes nothing if the terms that absorb the shift are in the model.
        absorbed = all(
            frozenset(atoms) - set(some) in known
            for size in range(len(scalars))
            for some in combinations(scalars, size + 1)
        )
        parts: list[Part] = []
        labels = []
        for atom in scalars:
            places, factor = self.places[atom], self.inputs[self.places[atom][0]].factor
            surveys, coding = [self.study.census.surveys[place] for place in places], np.eye(len(places))
            centre = np.array([survey.level for survey in surveys]) * absorbed
            levels = factor.labels[1:] if factor else ()
            if factor and frozenset(atoms) - {atom} not in known:  # no main effect stands for the reference level
                coding = np.column_stack([-np.ones(len(places)), coding])
                centre = -np.eye(1, len(places) + 1)[0]
                levels = factor.labels
            parts.append(ScalarPart(places, coding, centre, 1.0 if factor else float(np.sqrt(surveys[0].variance))))
            labels.append(PartLabel(atom.label, places[0], levels))
        for atom in curves:
            (place,) = self.places[atom]
            parts.append(make(self._kind(atom, place), place, model.joint.processes[place], len(curves)))
            labels.append(PartLabel(atom.label, place, ()))
        return Term(tuple(parts)), TermLabel(label, tuple(labels))

    def _kind(self, atom: Atom, place: int) -> str:
        if atom.role is None:
            return "curve"
        own, response = self.inputs[place].variable.axis, self.responses[0].variable.axis
        if response is None:
            raise DataError(
                f"{atom.label} follows the response's time, but the response is a scalar. Use {atom.inner} itself, "
                "with domain= to cut it."
            )
        assert own is not None
        if own.kind != response.kind or (own.units and response.units and own.units != response.units):
            raise DataError(
                f"{atom.label} needs {own.name!r} and {response.name!r} on one scale, but their types or units differ."
            )
        if atom.role == "historical":
            return "historical"
        y, z = self.sample.curves[-1].points, self.sample.curves[place].points
        return "measured" if np.unique(y.ties(z)[0]).size >= 0.9 * y.time.size else "concurrent"

    def penalised_part(self, model: Model, kind: str, place: int, process: Process, curves: int) -> CurvePart:
        """More functions where the system can afford them, and all that the user asked for."""
        large = self.subjects > 2000
        if curves == 2:
            size = 5 if self.curve_response else 8 if large else 6
        elif kind == "historical":
            size = 8
        elif self.study.bases[place] is not None:
            size = 60
        elif self.curve_response:
            size = 20 if large else 14
        else:
            size = int(np.clip(170 // self.curves, 12, 40))
        # Sparse curves' smallest components are artefacts of estimation; dense ones' are real, however small.
        return curve_part(kind, place, process, size, 2e-3 * (model.margins[place].report.method == "likelihood"))

    def check_distinct(self, design: Design, labels: tuple[TermLabel, ...]) -> None:
        """Refuse terms that the others explain."""
        block = self.sample.take(slice(2000))
        pieces = list(design.pieces(block))
        mean, groups = np.concatenate([f.mean for f in pieces]), {}
        for term, rows, label in zip(design.terms, design.rows, labels, strict=True):
            if not term.timed:
                groups[label.label] = mean[:, rows], not term.curves
        _refuse_collinear(groups)
        if design.size > design.fixed:
            points = [f.block.curves[-1].points for f in pieces]
            timed = np.concatenate([design.timed(f, p.owner, p.time) for f, p in zip(pieces, points, strict=True)])[
                :50_000
            ]
            owners = np.concatenate([f.mean[p.owner] for f, p in zip(pieces, points, strict=True)])[:50_000]
            groups = {
                label.label: (
                    timed[:, rows.start - design.fixed : rows.stop - design.fixed] if term.timed else owners[:, rows],
                    not term.integrates,
                )
                for term, rows, label in zip(design.terms, design.rows, labels, strict=True)
                if term.timed or not term.curves
            }
            _refuse_collinear(groups)

    def specification(self, text: str, model: Model, labels: tuple[TermLabel, ...]) -> Specification:
        subjects = self.panel.subjects
        return Specification(
            text,
            tuple(self.inputs),
            tuple(self.offsets),
            self.responses[0],
            model.margins,
            labels,
            subjects.dims,
            self.subjects,
            len(subjects) - self.subjects,
        )


def is_sparse(model: Model) -> bool:
    return any(margin.report.method in ("likelihood", "rkhs") for margin in model.margins)


def _refuse_collinear(groups: dict[str, tuple[Floats, bool]]) -> None:
    names = list(groups)
    found = first_collinear([columns for columns, _ in groups.values()], [whole for _, whole in groups.values()])
    if found is None:
        return
    others = [names[place] for place in found[1] if place]
    cause = f"is collinear with {listing(others)}" if others else "has no variation of its own"
    raise DataError(
        f"The term {names[found[0]]!r} {cause}, so its effect cannot be told apart. Leave one of them out; for an "
        "interaction of factors, include their main effects and check that every combination of levels occurs."
    )


def reporting_map(design: Design, labels: tuple[TermLabel, ...], place: int) -> Floats:
    """Maps the fitted rows to one term's, for scalars in their own units and measured from zero."""
    own, matrix = {part.label for part in labels[place].parts}, np.zeros((design.terms[place].size, design.size))
    for term, label, rows in zip(design.terms, labels, design.rows, strict=True):
        pairs = [(part, name.label in own) for part, name in zip(term.parts, label.parts, strict=True)]
        if sum(kept for _, kept in pairs) < len(own) or any(not kept and not _centred(part) for part, kept in pairs):
            continue
        factors = [
            np.eye(part.size)
            if isinstance(part, CurvePart)
            else (np.eye(part.size) if kept else -part.centre[None]) / part.scale
            for part, kept in pairs
        ]
        matrix[:, rows] = kronecker(factors)
    return matrix


def _centred(part: Part) -> bool:
    return isinstance(part, ScalarPart) and part.size == len(part.variables) and bool(part.centre.any())
