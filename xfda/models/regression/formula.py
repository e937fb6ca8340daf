"""Formulas into terms. formulaic parses them; nothing in them is ever evaluated."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from xfda.data.names import find
from xfda.errors import DataError

MOST_TERMS = 500
_ROLES = "C", "concurrent", "historical", "offset"
_CALL = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_LEVEL = re.compile(r"""(.+?),\s*(?:ref(?:erence)?\s*=\s*)?(?:'(.*)'|"(.*)"|([-\w.]+))""", re.DOTALL)


@dataclass(frozen=True)
class Atom:
    """One variable as a formula uses it."""

    name: str
    log: bool = False
    role: str | None = None
    reference: str | None = None  # of a factor

    @property
    def inner(self) -> str:
        return f"log({self.name})" if self.log else self.name

    @property
    def label(self) -> str:
        return f"{self.role}({self.inner})" if self.role else self.inner


@dataclass(frozen=True)
class Formula:
    response: Atom
    terms: list[tuple[Atom, ...]]  # without the intercept; atoms in order of first appearance
    offsets: list[Atom]

    @property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for term in self.terms for atom in term))


def parse(text: str, names: Iterable[Any], others: Iterable[str]) -> Formula:
    """`names` are the variables that exist, and `others` those that a dot stands for."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    if not isinstance(text, str) or text.count("~") != 1:
        raise DataError(f"A formula is text such as 'y ~ x + age', with one response before one '~', not {text!r}.")
    powers = [int(power) for power in re.findall(r"(?:\*\*|\^)\s*\(*\s*(\d+)", text)]
    if (
        len(text) > 20_000
        or max(powers, default=0) > 3
        or any(part.count("*") > 8 for part in text.split("+"))
        or text.count("*") > 60
    ):
        raise DataError(
            "The formula is too large: terms may have up to four variables, and there may be up to 500 terms."
        )
    try:
        parsed: Any = DefaultFormulaParser().get_terms(
            text, context={"__formulaic_variables_available__": list(others)}
        )
        left, right = (
            [[(f.expr, f.eval_method.value) for f in term.factors] for term in side]
            for side in (parsed.lhs, parsed.rhs)
        )
    except (FormulaicError, SyntaxError, AttributeError, RecursionError) as error:
        cause = str(error).split("\n")[0] if isinstance(error, FormulaicError) else "it is not of the form 'y ~ terms'"
        raise DataError(f"The formula {text!r} cannot be read: {cause}") from error
    names = list(names)
    if len(left) != 1 or len(left[0]) != 1 or (response := _atom(*left[0][0], names)).role:
        raise DataError(f"The formula {text!r} needs one variable, or its log, before the '~'.")
    if [("1", "literal")] not in right:
        raise DataError(
            "The intercept cannot be removed: curves are centred, so it carries their means. Drop the '- 1' or '0 +'."
        )
    terms = [[_atom(*factor, names) for factor in term] for term in right if term != [("1", "literal")]]
    order = list(dict.fromkeys(atom for term in terms for atom in term))
    unique = list(dict.fromkeys(tuple(sorted(set(term), key=order.index)) for term in terms))
    if len(unique) > MOST_TERMS or any(len(term) > 4 for term in unique):
        raise DataError(
            f"The formula is too large: terms may have up to four variables, and there may be up to {MOST_TERMS} terms."
        )
    if any(atom.name == response.name for atom in order):
        raise DataError(f"{response.name!r} is the response, so it cannot also be a predictor.")
    offsets = [term for term in unique if any(atom.role == "offset" for atom in term)]
    if any(len(term) > 1 for term in offsets):
        raise DataError("An offset cannot be part of an interaction.")
    return Formula(response, [term for term in unique if term not in offsets], [term[0] for term in offsets])


def _atom(expression: str, method: str, names: list[Any]) -> Atom:
    if method == "lookup":
        return Atom(find(expression, names))
    call = _CALL.fullmatch(expression)
    if call is None or call[1] not in (*_ROLES, "log"):
        raise DataError(
            f"The formula cannot compute {expression!r}: it knows only log, {', '.join(_ROLES)}, and evaluates "
            "nothing. Add such a variable to the Dataset first. Put backticks around a name with odd characters."
        )
    function, argument, reference = call[1], call[2].strip(), None
    if function == "C" and (level := _LEVEL.fullmatch(argument)) and not re.fullmatch(r"`[^`]*`", argument):
        argument, reference = level[1].strip(), next(group for group in level.groups()[1:] if group is not None)
    plain = re.fullmatch(r"`([^`]*)`|([\w.]+)", argument)
    inner = Atom(find(plain[1] or plain[2], names)) if plain else _atom(argument, "python", names)
    if inner.role or (inner.log and function in ("log", "C")):
        raise DataError(f"The formula cannot nest {expression!r}: only log may stand inside another call.")
    return replace(inner, log=True) if function == "log" else replace(inner, role=function, reference=reference)
