"""Several processes and their correlation: what all of a subject's measurements say of each curve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.linalg

from xfda.numerics.arrays import Floats, square_root, stacked
from xfda.numerics.blocks import Block
from xfda.numerics.conditioning import condition, products
from xfda.numerics.process import Process


@dataclass(frozen=True)
class Joint:
    """The processes' latent coordinates, one after another, have covariance I + `coupling`."""

    processes: tuple[Process, ...]
    coupling: Floats  # empty where they are taken as independent

    @classmethod
    def independent(cls, *processes: Process) -> Joint:
        return cls(processes, np.zeros((0, 0)))

    @classmethod
    def of(cls, processes: list[Process], correlations: dict[tuple[int, int], Floats]) -> Joint:
        """Assemble pairwise correlations, and move to a valid covariance with the same margins."""
        parts = cls.independent(*processes).parts
        matrix = np.eye(parts[-1].stop)
        for (first, second), r in correlations.items():
            matrix[parts[first], parts[second]][: r.shape[0], : r.shape[1]] = r
            matrix[parts[second], parts[first]][: r.shape[1], : r.shape[0]] = r.T
        # Weighted by the eigenvalues, the repair falls on the minor components, whose correlations are least sure.
        weights = np.concatenate([np.maximum(p.eigenvalues / (p.eigenvalues[0] or 1), 1e-8) ** 0.25 for p in processes])
        root = square_root(matrix * np.outer(weights, weights)) / weights[:, None]
        for part in parts:
            factor = np.linalg.cholesky(root[part] @ root[part].T + 1e-12 * np.eye(part.stop - part.start))
            root[part] = scipy.linalg.solve_triangular(factor, root[part], lower=True)
        return cls(tuple(processes), (root @ root.T - np.eye(len(root))) * (1 - 1e-6))

    @cached_property
    def parts(self) -> list[slice]:
        """Where each process's coordinates stand."""
        return [slice(a, b) for a, b in pairwise(np.cumsum([0, *(p.size for p in self.processes)]).tolist())]

    @cached_property
    def covariance(self) -> Floats:
        identity = np.eye(sum(process.size for process in self.processes))
        return identity + self.coupling if self.coupling.size else identity

    @cached_property
    def estimation_error(self) -> Floats:
        return np.asarray(scipy.linalg.block_diag(*(p.estimation_error for p in self.processes)))

    def latent(self, block: Block, onto: Floats) -> Floats:
        """E[x | all measurements] times `onto`."""
        if self.coupling.size:
            return self.rows(block, lambda piece: self.posterior(piece, spread=False)[0] @ onto)
        result = np.zeros((len(block), onto.shape[1]))
        for process, curves, part in zip(self.processes, block.curves, self.parts, strict=True):
            count = int(np.flatnonzero(onto[part].any(axis=1)).max(initial=0)) + 1
            result += process.latent(curves, count) @ onto[part][:count]
        return result

    def rows(self, block: Block, function: Callable[[Block], Floats]) -> Floats:
        """Apply a function in pieces small enough to hold a matrix for each subject."""
        shared = all(c.complete for c in block.curves)
        size = len(self.covariance)
        pieces = block.pieces(2_000_000) if shared else block.pieces(50_000, overhead=size * size // 20 + 1)
        return stacked(map(function, pieces), len(block))

    def posterior(self, block: Block, spread: bool = True) -> tuple[Floats, Floats]:
        """Mean (subject, k) and, with `spread`, covariance (subject or 1, k, k) of x given the measurements."""
        if self.coupling.size and self._is_sparse(block):
            return self._at_once(block, spread)
        evidence = [process.evidence(curves) for process, curves in zip(self.processes, block.curves, strict=False)]
        latent, size = np.hstack([g for g, _ in evidence]), len(self.covariance)
        information = np.zeros((max(len(w) for _, w in evidence) if len(block) else 0, size, size))
        for (_, w), part in zip(evidence, self.parts, strict=True):
            information[:, part, part] = w
        if not self.coupling.size:
            return latent, self.covariance - information
        # Coupling adds Z coupling Z' to the measurements' covariance; Woodbury's identity carries g and W over.
        system = np.eye(size) + information @ self.coupling
        if len(system) == 1:
            mean = np.linalg.solve(system[0], latent.T).T @ self.covariance
        else:
            mean = np.linalg.solve(system, latent[:, :, None])[:, :, 0] @ self.covariance
        if not spread:
            return mean, information[:0]
        return mean, self.covariance - self.covariance @ np.linalg.solve(system, information) @ self.covariance

    def _is_sparse(self, block: Block) -> bool:
        curves = block.curves[: len(self.processes)]
        few = sum(int(c.counts.sum()) for c in curves) < len(block) * len(self.covariance)
        return few and not all(c.complete for c in curves)

    def _at_once(self, block: Block, spread: bool) -> tuple[Floats, Floats]:
        """`posterior` by one solve over all of a subject's measurements, where they are fewer than the coordinates."""
        points = [curves.points for curves in block.curves[: len(self.processes)]]
        offsets = np.sum([p.offsets for p in points], axis=0)
        design, residual, free = np.empty((offsets[-1], len(self._root))), np.empty(offsets[-1]), offsets[:-1]
        for process, p, part in zip(self.processes, points, self.parts, strict=True):
            places = np.arange(p.time.size) + np.repeat(free - p.offsets[:-1], p.counts)
            design[places], residual[places] = process.whitened(p, self._root[part])
            free = free + p.counts
        solved = condition(offsets, design, residual, spread)
        mean = solved.latent @ self._root.T
        if not spread:
            return mean, np.zeros((0, *self.covariance.shape))
        known = products(offsets[:-1], offsets[1:], design @ self._root.T, solved.gain @ self._root.T)
        return mean, np.subtract(self.covariance, known, out=known)

    @cached_property
    def _root(self) -> Floats:
        """Of `covariance`. Scalars take the first columns, so that their tiny noise costs the others no precision."""
        sizes = [process.size for process in self.processes]
        order = np.argsort(np.repeat(sizes, sizes), kind="stable")
        return np.linalg.cholesky(self.covariance[np.ix_(order, order)])[np.argsort(order)]

    def honest(self, covariance: Floats) -> Floats:
        """A posterior covariance widened by the error of having estimated the processes."""
        return covariance + covariance @ self.estimation_error @ covariance
