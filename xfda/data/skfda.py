"""To and from scikit-fda's objects. It is imported on use, as that takes seconds."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from xfda.data import roles
from xfda.data.padding import Padding
from xfda.data.panel import Panel
from xfda.data.roles import ROLE
from xfda.errors import DataError
from xfda.numerics.arrays import Floats
from xfda.numerics.basis import Basis


def from_skfda(curves: Any, *, at: Any = None) -> xr.Dataset:
    """Make a Dataset from an ``FDataGrid``, ``FDataIrregular`` or ``FDataBasis``.

    Parameters
    ----------
    at
        Where to evaluate an ``FDataBasis``; by default on an even grid that resolves its basis.
    """
    import skfda
    from skfda.representation.irregular import FDataIrregular

    if not isinstance(curves, skfda.FDataGrid | skfda.FDataBasis | FDataIrregular):
        raise TypeError(f"Expected an FDataGrid, FDataIrregular or FDataBasis, not {type(curves).__name__}.")
    if curves.dim_domain != 1:
        raise DataError(f"These functions have {curves.dim_domain} arguments, but a curve has one.")
    time, names = curves.argument_names[0] or "time", curves.coordinate_names
    labels: list[Any] = list(curves.sample_names)
    if isinstance(curves, skfda.FDataBasis):
        curves = curves.to_grid(
            np.linspace(*curves.domain_range[0], max(101, 5 * curves.n_basis)) if at is None else at
        )
    if None in labels or len(set(labels)) < len(labels):
        labels = list(range(len(labels)))
    coords: dict[str, Any] = {"subject": ("subject", labels, {ROLE: "subject"})}
    if isinstance(curves, FDataIrregular):
        padding = Padding(np.diff(curves.start_indices, append=len(curves.points)).astype(np.int64))
        dims, values = ("subject", "obs"), [padding(column) for column in curves.values.T]
        coords |= {"obs": padding.obs("obs"), time: (dims, padding(curves.points[:, 0]), {ROLE: "time"})}
    else:
        dims, values = ("subject", time), list(np.moveaxis(curves.data_matrix.copy(), 2, 0))
        coords[time] = time, curves.grid_points[0], {ROLE: "time"}
    defaults = ["value"] if len(values) == 1 else [f"value_{k}" for k in range(len(values))]
    names = tuple(name or default for name, default in zip(names, defaults, strict=True))
    return xr.Dataset({name: (dims, value, {ROLE: "curve"}) for name, value in zip(names, values, strict=True)}, coords)


def to_skfda(data: roles.Data, variable: str | None = None) -> Any:
    """One variable as an ``FDataGrid`` if its curves are complete on a grid, else as an ``FDataIrregular``.

    Dates become days since 1970, and subjects without measurements are left out. For smooth
    curves as an ``FDataBasis``, use `FPCA.to_skfda`.
    """
    import skfda
    from skfda.representation.irregular import FDataIrregular

    panel = Panel(data, variable)
    reading = panel.curve(panel.lead)
    curves = panel.source([reading]).collect().curves[0]
    seen = np.flatnonzero(curves.counts)
    curves, names = curves.take(seen), _names(panel, reading.variable.name, reading.variable.axis, seen)
    if curves.complete:
        return skfda.FDataGrid(curves.value, curves.time, **names)
    points = curves.points
    domain = points.time.min(), points.time.max()
    return FDataIrregular(
        points.offsets[:-1], points.time[:, None], points.value[:, None], domain_range=domain, **names
    )


def to_fdatabasis(basis: Basis, coefficients: Floats, panel: Panel, name: str, axis: Any) -> Any:
    import skfda

    if basis.period:  # scikit-fda's functions are orthonormal over a period, and start their phase at 0
        nodes = basis.quadrature[0]
        coefficients = coefficients @ np.linalg.lstsq(export_basis(basis)(nodes)[:, :, 0].T, basis(nodes))[0].T
    return skfda.FDataBasis(
        export_basis(basis), coefficients, **_names(panel, name, axis, np.arange(len(coefficients)))
    )


def _names(panel: Panel, name: str, axis: Any, chosen: Any) -> dict[str, Any]:
    indexes = [panel.ds.get_index(dim) for dim in panel.subjects.dims]
    places = np.unravel_index(chosen, panel.subjects.shape)
    labels = zip(*(index[place] for index, place in zip(indexes, places, strict=True)), strict=True)
    return {
        "sample_names": [", ".join(map(str, label)) for label in labels],
        "argument_names": [axis.name],
        "coordinate_names": [name],
    }


def export_basis(basis: Basis) -> Any:
    from skfda.representation.basis import BSplineBasis, FourierBasis

    if basis.period:
        return FourierBasis(basis.domain, basis.size, basis.period)
    return BSplineBasis(basis.domain, order=basis.order, knots=basis.knots.tolist())


def import_basis(basis: Any) -> Basis:
    """A scikit-fda basis as plain arrays that span the same functions."""
    from skfda.representation.basis import BSplineBasis, FourierBasis, MonomialBasis

    if not isinstance(basis, BSplineBasis | FourierBasis | MonomialBasis):
        raise TypeError(
            f"basis must be a number of B-splines, or a BSplineBasis, FourierBasis or MonomialBasis, not {basis!r}."
        )
    ends = np.array(basis.domain_range[0], float)
    if isinstance(basis, FourierBasis):
        return Basis(ends, basis.n_basis, float(basis.period))
    if isinstance(basis, MonomialBasis):
        return Basis(ends, basis.n_basis)
    if (np.diff(basis.knots) <= 0).any():
        raise DataError("The knots of the B-spline basis must increase strictly.")
    return Basis(np.array(basis.knots, float), basis.order)
