"""A fitted process: mean, eigenfunctions and noise, and what they say of a subject."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xfda.numerics.arrays import Floats, eigen, signs
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Curves, Grid, Points
from xfda.numerics.conditioning import Conditioned, condition, whitened

_PIECE = 50_000  # measurements solved at a time


@dataclass(frozen=True)
class Process:
    """Curves have coefficients `mean` + `root` x in `basis`, x being standard normal. All in the data's units."""

    basis: Basis
    mean: Floats
    eigenvalues: Floats
    eigenfunctions: Floats  # (function, component), orthonormal in L2
    total_variance: float
    noise_nodes: Floats
    noise: Floats  # variance at the nodes; its log is linear between them
    mean_error: Floats  # root of the covariance of `mean`
    estimation_error: Floats  # what estimating the process adds to the covariance of x

    @classmethod
    def from_covariance(
        cls, basis: Basis, mean: Floats, covariance: Floats, noise_nodes: Floats, noise: Floats, mean_error: Floats
    ) -> Process:
        """Decompose a covariance of coefficients. Eigenvalues are raised to a trace above zero."""
        values, vectors = eigen(basis.metric @ covariance @ basis.metric.T)
        values = np.maximum(values, 1e-12 * max(values[0], 0))
        functions = oriented(basis, np.linalg.solve(basis.metric, vectors))
        none = np.zeros((len(values), len(values)))
        return cls(basis, mean, values, functions, float(values.sum()), noise_nodes, noise, mean_error, none)

    @classmethod
    def of_scalar(cls, mean: float, variance: float, subjects: int) -> Process:
        """A scalar, as a constant curve on [0, 1] that is measured once, exactly."""
        ends = np.array([0.0, 1.0])
        covariance, noise = np.array([[variance]]), np.full(2, 1e-9 * variance)
        process = cls.from_covariance(
            Basis(ends, order=1), np.array([mean]), covariance, ends, noise, np.sqrt(covariance / subjects)
        )
        return process.with_error(3 * covariance / subjects)

    def with_error(self, covariance: Floats) -> Process:
        """Set `estimation_error` from a covariance of coefficients."""
        if self.total_variance == 0:
            return self
        whitener = (self.eigenfunctions / np.sqrt(self.eigenvalues)).T @ self.basis.metric.T @ self.basis.metric
        return replace(self, estimation_error=whitener @ covariance @ whitener.T)

    def leading(self, count: int) -> Process:
        """The first components alone."""
        return replace(
            self,
            eigenvalues=self.eigenvalues[:count],
            eigenfunctions=self.eigenfunctions[:, :count],
            estimation_error=self.estimation_error[:count, :count],
        )

    def count_for(self, share: float) -> int:
        """The fewest components that explain this share of the variance."""
        return components_for(self.eigenvalues, share * self.total_variance)

    @property
    def size(self) -> int:
        return len(self.eigenvalues)

    @cached_property
    def root(self) -> Floats:
        return self.eigenfunctions * np.sqrt(self.eigenvalues)

    @property
    def varies(self) -> bool:
        """Whether subjects differ by more than rounding."""
        return bool(
            self.total_variance > (1e-10 * self.average_noise + 1e-26 * np.mean(self.mean**2)) * self.basis.span
        )

    @property
    def average_noise(self) -> float:
        """Over the nodes, which are spaced like the measurements."""
        return float(np.trapezoid(self.noise) / (len(self.noise) - 1))

    def noise_at(self, time: Floats) -> Floats:
        return np.exp(np.interp(time, self.noise_nodes, np.log(np.maximum(self.noise, 1e-200))))

    def whitened(self, points: Points, mixing: Floats | None = None) -> tuple[Floats, Floats]:
        """Design and residuals in units of the noise; with `mixing`, for u where x = `mixing` u."""
        root = self.root if mixing is None else self.root @ mixing
        return whitened(self.basis.rows(points.time), points.value, self.mean, root, self.noise_at(points.time))

    def condition(self, points: Points, gain: bool = True) -> Conditioned:
        return condition(points.offsets, *self.whitened(points), gain)

    def latent(self, curves: Curves, count: int | None = None) -> Floats:
        """E[x | measurements] for each subject, in the first `count` coordinates."""
        if isinstance(curves, Grid):
            gain, offset, _ = self.on_grid(curves.time)
            latent = curves.value @ gain[:, :count] - offset[:count]
            holed = np.flatnonzero(np.isnan(latent[:, 0]))
            step = max(1, _PIECE // max(1, curves.time.size))
            for start in range(0, holed.size, step):
                some = holed[start : start + step]
                latent[some] = self.latent(curves.take(some).points, count)
            return latent
        ends = np.unique(np.searchsorted(curves.offsets, np.arange(_PIECE, curves.time.size, _PIECE)))
        parts = [curves.take(slice(a, b)) for a, b in zip([0, *ends], [*ends, len(curves)], strict=True)]
        return np.concatenate([self.condition(part, gain=False).latent[:, :count] for part in parts])

    def evidence(self, curves: Curves, count: int | None = None) -> tuple[Floats, Floats]:
        """E[x | measurements], and W = I - Cov[x | measurements]: one matrix where all subjects share it."""
        if curves.complete:
            return self.latent(curves, count), self.on_grid(curves.time)[2][:, :count, :count]
        solved = self.condition(curves.points)
        return solved.latent[:, :count], solved.information(count)

    def on_grid(self, time: Floats) -> tuple[Floats, Floats, Floats]:
        """For complete curves y on these times: G and c such that E[x | y] = y G - c, and W."""
        key = time.tobytes()
        found = self._grids.get(key)
        if found is None:
            solved = self.condition(Points.blank(time))
            found = solved.gain / np.sqrt(self.noise_at(time))[:, None], -solved.latent[0], solved.information()
            self._grids.clear()
            self._grids[key] = found
        return found

    @cached_property
    def _grids(self) -> dict[bytes, tuple[Floats, Floats, Floats]]:
        return {}


def components_for(eigenvalues: Floats, variance: float) -> int:
    """The fewest leading eigenvalues that add up to `variance`, or all of them."""
    return min(int(np.searchsorted(np.cumsum(eigenvalues), variance * (1 - 1e-12))) + 1, len(eigenvalues))


def oriented(basis: Basis, functions: Floats) -> Floats:
    """The same columns with reproducible signs."""
    return functions * signs(basis(np.linspace(*basis.domain, 101)) @ functions)
