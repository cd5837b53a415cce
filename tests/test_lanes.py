"""The lanes-last interpreter against jax.vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlmaps.execution.lanes import LaneFunction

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
    "logic": lambda x, i: jnp.where((x > 0).any(axis=0) & (x < 1).all(), x.min(), i),
}
OTHER = {
    "sort": lambda x, i: jnp.sort(x, axis=1).cumsum(axis=0) + jnp.argmax(x),
    "product": lambda x, i: x.prod(axis=0),
    "solve": lambda x, i: jnp.linalg.solve(x @ x.T + jnp.eye(3), x[:, 0]),
    "loop": lambda x, i: jax.lax.fori_loop(0, i, lambda k, y: jnp.tanh(y) + k, x),
    "branch": lambda x, i: jax.lax.cond(i > 2, jnp.sin, jnp.cos, x),
    "large": lambda x, i: jnp.tile(x.ravel(), 5).at[i * 9].add(1.0)[i * 9],
    "several places": lambda x, i: x.at[jnp.array([0, i % 3])].add(1.0),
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
