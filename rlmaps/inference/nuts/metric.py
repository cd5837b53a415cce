"""The mass matrix, as a linear map from the sampler's coordinates to positions.

It has a full block for the group's parameters and one for each subject's, since that is where
parameters trade off. So it grows linearly with the subjects.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from rlmaps.inference.nuts.hierarchy import Hierarchy


def _shapes(hierarchy: Hierarchy) -> list[tuple[int, int]]:
    layers = [layer.shape for layer in hierarchy.layers]
    shared = sum(hierarchy.sizes) - sum(rows * members for rows, members in layers)
    return [(shared, 1)] * bool(shared) + layers


class Metric(NamedTuple):
    blocks: list[Float[np.ndarray, "row row member"]]

    @classmethod
    def identity(cls, hierarchy: Hierarchy) -> "Metric":
        return cls(
            [np.eye(rows)[..., None] * np.ones(members) for rows, members in _shapes(hierarchy)]
        )

    @classmethod
    def of(
        cls, positions: Float[np.ndarray, "chain draw position"], hierarchy: Hierarchy
    ) -> "Metric":
        """Roots of the draws' covariances, shrunk toward their diagonals while there are few."""
        centred = (positions - positions.mean(axis=(0, 1))).reshape(-1, positions.shape[-1])
        blocks, start = [], 0
        for rows, members in _shapes(hierarchy):
            own = centred[:, start : start + rows * members].reshape(-1, rows, members).T
            covariance = own @ own.mT / len(centred)
            kept = len(centred) / (len(centred) + 3 * rows)
            shrunk = covariance * np.where(np.eye(rows), 1, kept) + 1e-8 * np.eye(rows)
            blocks.append(np.moveaxis(np.linalg.cholesky(shrunk), 0, -1))
            start += rows * members
        return cls(blocks)

    def __call__(self, vector: Any, xp: Any) -> Any:
        pieces, start, leading = [], 0, vector.shape[:-1]
        for block in self.blocks:
            rows, _, members = block.shape
            own = vector[..., start : start + rows * members].reshape(*leading, rows, members)
            mapped = sum(block[:, k] * own[..., k, None, :] for k in range(rows))
            pieces.append(xp.reshape(mapped, (*leading, -1)))
            start += rows * members
        return xp.concatenate(pieces, axis=-1)

    def inverse(self) -> "Metric":
        return Metric(
            [np.moveaxis(np.linalg.inv(np.moveaxis(x, -1, 0)), 0, -1) for x in self.blocks]
        )

    def transpose(self) -> "Metric":
        return Metric([block.swapaxes(0, 1) for block in self.blocks])
