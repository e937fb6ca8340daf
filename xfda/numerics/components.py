"""Principal and singular components of fitted processes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import Floats, eigen, signs
from xfda.numerics.basis import Basis
from xfda.numerics.joint import Joint
from xfda.numerics.process import oriented


@dataclass(frozen=True)
class Components:
    """A curve is its mean plus the sum of score times function."""

    values: Floats
    total: float  # of all the values, kept or not
    functions: tuple[Floats, ...]  # (basis function, component) for each variable
    scorers: tuple[Floats, ...]  # (latent, component): the joint latent vector to scores

    def leading(self, count: int) -> Components:
        functions, scorers = (tuple(matrix[:, :count] for matrix in group) for group in (self.functions, self.scorers))
        return Components(self.values[:count], self.total, functions, scorers)


def principal(joint: Joint) -> Components:
    """Several variables are each scaled to a total variance of 1, so no unit outweighs another."""
    if len(joint.processes) == 1:
        (process,) = joint.processes
        return Components(
            process.eigenvalues,
            process.total_variance,
            (process.eigenfunctions,),
            (np.diag(np.sqrt(process.eigenvalues)),),
        )
    sizes = [np.sqrt(process.total_variance) or 1.0 for process in joint.processes]
    scales = np.concatenate([np.sqrt(p.eigenvalues) / size for p, size in zip(joint.processes, sizes, strict=True)])
    values, vectors = eigen(joint.covariance * np.outer(scales, scales))
    functions = [
        p.eigenfunctions @ vectors[part] * size
        for p, part, size in zip(joint.processes, joint.parts, sizes, strict=True)
    ]
    first = joint.processes[0].basis
    flip = signs(first(np.linspace(*first.domain, 101)) @ functions[0])
    total = float(sum(process.total_variance > 0 for process in joint.processes))
    return Components(
        np.maximum(values, 0), total, tuple(f * flip for f in functions), (vectors * scales[:, None] * flip,)
    )


def singular(joint: Joint, surface: Floats) -> Components:
    """The singular components of a cross-covariance with coefficients `surface` in the two bases."""
    one, other = (process.basis for process in joint.processes)
    u, values, vt = np.linalg.svd(one.metric @ surface @ other.metric.T, full_matrices=False)
    plain = np.linalg.solve(one.metric, u)
    left = oriented(one, plain)
    right = np.linalg.solve(other.metric, vt.T) * np.sign((left * plain).sum(axis=0))
    scorers = np.zeros((2, len(joint.covariance), len(values)))
    for scorer, process, part, functions in zip(scorers, joint.processes, joint.parts, (left, right), strict=True):
        scorer[part] = inner_products(process.basis, process.root, functions)
    return Components(values, float(values @ values), (left, right), tuple(scorers))


def inner_products(basis: Basis, one: Floats, other: Floats) -> Floats:
    return (basis.metric @ one).T @ (basis.metric @ other)
