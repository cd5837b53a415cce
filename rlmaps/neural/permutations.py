"""Permutation tests, with all permutations in one batch."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

_PAIRS_AT_ONCE = 32


def signs(subjects: int, permutations: int, seed: int) -> Float[np.ndarray, "permutation subject"]:
    return np.random.default_rng(seed).choice([-1.0, 1.0], (permutations, subjects))


def all_or_some_signs(count: int, most: int, seed: int) -> Float[np.ndarray, "permutation subject"]:
    """Every way to flip the signs, unless there are more than `most`. The first flips none."""
    if 2**count <= most:
        return np.array(list(itertools.product((1.0, -1.0), repeat=count)))
    return np.vstack([np.ones(count), signs(count, most, seed)])


def too_few(count: int, of: str = "subjects") -> str:
    """A sentence if flipping so few signs cannot reach a two-sided 0.05, and else nothing."""
    least = 2 / 2**count
    return (least > 0.05) * (
        f"Too few {of}: with {count}, a test that flips their signs cannot give a p below "
        f"{least:g}, so nothing can be significant. That takes at least 6."
    )


def flipped_means(
    values: Float[np.ndarray, "subject ..."], permutations: int, seed: int
) -> np.ndarray:
    """The mean over subjects, with each one's sign flipped at random. NaN is skipped."""
    shares = np.nan_to_num(values) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
    with jax.enable_x64(True):
        return np.asarray(jnp.tensordot(signs(len(values), permutations, seed), shares, 1))


def shuffles(
    pairs: int, subjects: int, permutations: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Orders that all subjects share, and two of each subject's own, to apply before and after.

    Each subject's shuffle is then uniform, and unrelated to the others'.
    """
    random = np.random.default_rng([seed, pairs])
    orders = random.permuted(
        np.tile(np.arange(pairs, dtype=np.int32), (permutations + 2 * subjects, 1)), axis=1
    )
    return orders[:permutations], orders[permutations:].reshape(subjects, 2, pairs)


def shuffled_means(
    solvers: Sequence[Float[np.ndarray, "regressor pair"]],
    similarities: Sequence[Float[np.ndarray, "pair region"]],
    permutations: int,
    seed: int,
) -> Float[np.ndarray, "permutation region regressor"]:
    """The mean weights over subjects, when each one's similarities are shuffled among the pairs."""
    total = np.zeros((permutations, similarities[0].shape[1], len(solvers[0])))
    for pairs in {len(x) for x in similarities}:
        alike = [i for i, x in enumerate(similarities) if len(x) == pairs]
        shared, own = shuffles(pairs, len(alike), permutations, seed)
        left = np.stack(
            [np.nan_to_num(solvers[i])[:, order[0]] for i, order in zip(alike, own, strict=True)]
        )
        right = np.stack(
            [
                (similarities[i] - similarities[i].mean(axis=0))[order[1]]
                for i, order in zip(alike, own, strict=True)
            ]
        )
        padding = -pairs % _PAIRS_AT_ONCE
        left = np.pad(left, ((0, 0), (0, 0), (0, padding))).T.reshape(
            -1, _PAIRS_AT_ONCE, *left.shape[1::-1]
        )
        orders = np.pad(shared, ((0, 0), (0, padding))).T.reshape(-1, _PAIRS_AT_ONCE, permutations)
        total += np.asarray(
            _summed_products(left.astype(np.float32), right.astype(np.float32), orders)
        )
    return total / np.maximum(np.sum([~np.isnan(x[:, 0]) for x in solvers], axis=0), 1)


@jax.jit
def _summed_products(
    left: Float[Array, "block pair regressor subject"],
    right: Float[Array, "subject other region"],
    orders: Int[Array, "block pair permutation"],
) -> Array:
    """Summing over subjects first leaves each permutation only one look-up for each pair."""

    def add_block(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        products = jnp.einsum("iks,sjr->ijrk", block[0], right).reshape(
            _PAIRS_AT_ONCE, right.shape[1], -1
        )
        for own, order in zip(products, block[1], strict=True):
            total += own.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return total, None

    shape = orders.shape[-1], right.shape[-1], left.shape[2]
    return jax.lax.scan(
        add_block, jnp.zeros((shape[0], shape[1] * shape[2]), jnp.float32), (left, orders)
    )[0].reshape(shape)


def tested(values: np.ndarray, null: np.ndarray, labels: pd.MultiIndex) -> pd.DataFrame:
    """A row for each cell of `values[subject]`: its mean, two-sided p, and false-discovery rate."""
    from scipy.stats import false_discovery_control

    frame = pd.DataFrame(values.reshape(len(values), -1))
    mean, null = frame.mean().to_numpy(), null.reshape(len(null), -1)
    p = np.where(
        np.isnan(mean),
        np.nan,
        (1 + (np.abs(null) >= np.abs(mean) * (1 - 1e-12)).sum(axis=0)) / (1 + len(null)),
    )
    table = labels.to_frame(index=False).assign(
        weight=mean, se=frame.sem().to_numpy(), subjects=frame.count().to_numpy(), p=p, p_fdr=np.nan
    )
    table.loc[~np.isnan(p), "p_fdr"] = false_discovery_control(p[~np.isnan(p)])
    return table


def between_regions(
    values: np.ndarray, null: np.ndarray, regions: Sequence[str], inner: pd.Index
) -> pd.DataFrame:
    """The same for each region less each later one. Regions are the second axis."""
    first, second = np.array(list(itertools.combinations(range(len(regions)), 2))).T
    rows = [
        (regions[a], regions[b], name) for a, b in zip(first, second, strict=True) for name in inner
    ]
    labels = pd.MultiIndex.from_tuples(rows, names=["region", "minus", inner.name])
    return tested(values[:, first] - values[:, second], null[:, first] - null[:, second], labels)
