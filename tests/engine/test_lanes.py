"""The lanes-last interpreter against jax.vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlmaps.engine.lanes.function import LaneFunction

CONSTANT = np.arange(12.0).reshape(3, 4)

PLAIN = {
    "index": lambda x, i: x[i % 3, i % 4] + x[i % 3].sum() + x[:, -1 - i % 2].max(),
    "index out of range": lambda x, i: x[i] + jax.lax.dynamic_slice(x, (i - 3, i), (2, 2)).max(),
    "set": lambda x, i: x.at[i % 3].set(x[0] * 2).at[:, i % 4].set(7.0),
    "set out of range": lambda x, i: x.at[i].set(1.0) + x.at[i].add(2.0, mode="clip"),
    "add and multiply": lambda x, i: x.at[i % 3, i % 4].add(x[0, 0]).at[1].multiply(3.0),
    "set a row of one": lambda x, i: x[:1].at[0].set(x[1]),
    "products": lambda x, i: x @ x.T @ CONSTANT + jnp.outer(x[:, 0], x[0]) + x[0] @ x[1],
    "joins": lambda x, i: jnp.concatenate([x, jnp.stack([x[2], -x[0]])])[::-1, ::2].reshape(-1),
    "softmax": lambda x, i: jax.nn.log_softmax(x, axis=0) * jax.nn.one_hot(i, 4),
    "read from a large array": lambda x, i: jnp.outer(x, x)[2 * i + 3] + jnp.outer(x, x)[1, i],
    "write to one": lambda x, i: jax.lax.dynamic_update_slice(jnp.outer(x, x), x, (2 * i, i)),
    "write a row": lambda x, i: jax.lax.dynamic_update_index_in_dim(x, x[0] * 2, i, 0),
    "take apart": lambda x, i: (
        sum(jnp.unstack(x)) * jnp.split(x, 2, axis=1)[1].sum() + x[1].argmax()
    ),
    "entries of tiny arrays": lambda x, i: (
        jnp.exp(jnp.stack([x[0, :2], -x[1, 2:]]).T[::-1] * jnp.arange(2) + x[2, :1]).ravel()[i % 4]
        + jnp.where(jnp.eye(2, dtype=bool), x[::2, 1:3], x[1, ::3]).reshape(4, order="F")[i % 4]
    ),
    "divide by a shared sum": lambda x, i: x / jnp.log(2 + (x**2).sum()) / (1 + (x**2).sum()),
    "sign bits": lambda x, i: jnp.copysign(x[0], x[1]) + jnp.signbit(x[2]),
    "logic": lambda x, i: jnp.where((x > 0).any(axis=0) & (x < 1).all(), x.min(), i),
    "sort": lambda x, i: jnp.sort(x, axis=1).cumsum(axis=0) + jnp.argmax(x) + x[0].argmin(),
    "sort ties and NaN": lambda x, i: x[0][jnp.argsort(jnp.where(x[1] > 1, jnp.nan, x[1].round()))],
    "running": lambda x, i: jnp.cumprod(x, 1) + jax.lax.cummax(x, 0) + jax.lax.cumsum(x, 1, True),
    "branch": lambda x, i: jax.lax.cond(i > 2, jnp.sin, jnp.cos, x),
    "switch": lambda x, i: jax.lax.switch(i - 1, [jnp.sin, jnp.exp, lambda y: 0 * y], x),
    "index by arrays": lambda x, i: (
        x[jnp.array([2, i % 3]), jnp.array([i, -1])] + x[:, i + np.arange(2)]
    ),
    "take": lambda x, i: jnp.take(x, i + np.arange(2), axis=1, fill_value=7),
    "take along": lambda x, i: jnp.take_along_axis(x, (x > 0) * (i % 4), axis=1),
    "several places": lambda x, i: x.at[jnp.array([0, i % 4])].add(x[1:]),
    "pad": lambda x, i: jax.lax.pad(x, 2.0, [(1, 0, 1), (0, 2, 0)]),
    "set in a large array": lambda x, i: jnp.outer(CONSTANT, x).reshape(48, 3).at[i * 11].mul(2.0),
    "perhaps set in one": lambda x, i: (
        lambda y: (
            jnp.where(i > 2, y.at[i * 7].set(x[:, 0]), y) + jnp.where(i > 1, y, y.at[i].add(1.0))
        )
    )(jnp.outer(CONSTANT, x).reshape(48, 3)),
}
OTHER = {
    "exponent bits": lambda x, i: jnp.frexp(x)[0] * jnp.frexp(x)[1],
    "product": lambda x, i: x.prod(axis=0),
    "solve": lambda x, i: jnp.linalg.solve(x @ x.T + jnp.eye(3), x[:, 0]),
    "loop": lambda x, i: jax.lax.fori_loop(0, i, lambda k, y: jnp.tanh(y) + k, x),
    "large": lambda x, i: jnp.tile(x.ravel(), 5).at[i * 9].add(1.0)[i * 9],
    "several windows": lambda x, i: x.at[:, jnp.array([0, i % 3])].add(1.0),
    "set a window": lambda x, i: x.at[i % 3, 1:3].set(0.0),
}


@pytest.mark.parametrize("name", [*PLAIN, *OTHER])
def test_it_computes_what_vmap_does_with_derivatives(float64, name):
    function = (PLAIN | OTHER)[name]

    def with_derivative(x, i):
        return jax.jvp(lambda x: function(x, i), (x,), (jnp.cos(x),))

    rng = np.random.default_rng(0)
    x, i = jnp.asarray(rng.normal(size=(3, 4, 16))), jnp.arange(16) % 6
    lanes = LaneFunction(with_derivative, x[..., 0], i[0])
    expected = jax.vmap(with_derivative, -1, -1)(x, i)
    np.testing.assert_allclose(jax.jit(lanes)(x, i), expected, rtol=1e-12, atol=1e-12)
    single = jax.jit(lambda *given: lanes(*given, single=True))(x, i)
    assert single[0].dtype == np.float32
    np.testing.assert_allclose(single, expected, rtol=1e-4, atol=1e-4)
    assert lanes.is_plain or name in OTHER


def test_random_numbers_are_jaxs_own(float64):
    def draw(seed):
        a, b = jax.random.split(jax.random.fold_in(jax.random.key(seed), seed % 5))
        again = jax.random.wrap_key_data(jax.random.key_data(b) + 1)
        return (
            jax.random.normal(a, (2, 3)),
            jax.random.uniform(again, dtype=np.float32),
            jax.random.randint(b, (4,), 0, 1000),
            jax.random.categorical(a, jnp.arange(5.0) / 4),
        )

    seeds = jnp.asarray(np.random.default_rng(0).integers(2**62, size=16))
    lanes = LaneFunction(draw, seeds[0])
    assert lanes.is_plain
    for ours, theirs in zip(jax.jit(lanes)(seeds), jax.vmap(draw, -1, -1)(seeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-14)


def test_logarithms_are_numpys_within_rounding(float64):
    rng = np.random.default_rng(0)
    near_one = 1 + rng.normal(size=2000) * 10.0 ** rng.uniform(-16, -1, 2000)
    edges = [1, 2, 0.5**0.5, 2**0.5, 2.3e-308, 1.7e308, 0, -0.0, -1, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 2000)), rng.random(2000), near_one, edges])
    log = jax.jit(LaneFunction(jnp.log, 1.0))
    with np.errstate(all="ignore"):
        # Two roundings of a number that has just passed a power of two.
        np.testing.assert_allclose(log(x), np.log(x), rtol=4.5e-16)
    slopes = jax.jvp(log, (near_one,), (np.ones(2000),))[1]
    np.testing.assert_allclose(slopes, 1 / near_one, rtol=1e-15)
