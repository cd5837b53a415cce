"""Your own NumPyro model around the fast likelihood: that of Zorowitz et al. (2023), Nature Human
Behaviour. Each person has their own parameters, and nothing is pooled.

python examples/own_numpyro_model.py examples/simulated_mice.csv
"""

import sys

import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import ndtri
from numpyro.distributions import Normal

import rlmaps as rl

FIXED = {"initial_value": 0.5}


def nearly_normal_cdf(x):
    return jax.nn.sigmoid(0.07056 * x**3 + 1.5976 * x)


def posterior_means(data, draws=1000):
    likelihood = rl.likelihood("dual_rate", data, fix=FIXED)

    def model():
        steepness, rate, asymmetry = numpyro.sample(
            "z", Normal().expand([3, len(likelihood.subjects)])
        )
        parameters = {
            "inverse_temperature": 10 * steepness,
            "gain_rate": nearly_normal_cdf(rate + asymmetry),
            "loss_rate": nearly_normal_cdf(rate - asymmetry),
        }
        numpyro.factor("choices", likelihood(**parameters))
        for name, values in parameters.items():
            numpyro.deterministic(name, values)

    # A few people have two separate modes, so each starts in the higher one.
    priors = {"inverse_temperature": "Normal(0, 10)"}
    bounds = {"inverse_temperature": (-50, 50)}
    best = rl.fit(
        "dual_rate", data, method="map", fix=FIXED, bounds=bounds, priors=priors, quiet=True
    ).table
    gain, loss = (ndtri(best[name].to_numpy()) for name in ("gain_rate", "loss_rate"))
    z = jnp.array(
        [best["inverse_temperature"].to_numpy() / 10, (gain + loss) / 2, (gain - loss) / 2]
    )
    start = numpyro.infer.init_to_value(values={"z": z})
    nuts = numpyro.infer.NUTS(model, init_strategy=start, max_tree_depth=6)
    mcmc = numpyro.infer.MCMC(nuts, num_warmup=300, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0))
    means = {name: x.mean(axis=0) for name, x in mcmc.get_samples().items() if name != "z"}
    return likelihood.subjects.assign(**means)


if __name__ == "__main__":
    numpyro.enable_x64()
    print(posterior_means(sys.argv[1]))
