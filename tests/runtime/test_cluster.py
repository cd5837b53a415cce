"""Work on a local Dask cluster gives what it gives here."""

import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import rlmaps as rl
from tests.paths import EXAMPLES

distributed = pytest.importorskip("distributed", reason="needs the dask extra")
pytestmark = [
    pytest.mark.slow,
    # Dask leaves a killed worker's sockets to the garbage collector.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def jobs_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def both_ways(client, function, *arguments, **keywords):
    before = jobs_done(client)
    found = [function(*arguments, quiet=True, **keywords, **x) for x in ({}, {"client": client})]
    assert jobs_done(client) > before
    tables = [x if isinstance(x, pd.DataFrame) else x.table for x in found]
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)
    return tables[0]


def test_simulations_fits_and_recovery_are_the_same(client):
    trials = both_ways(client, rl.simulate, "delta", "reversal", subjects=600, trials=60)
    both_ways(client, rl.fit, "delta", trials, method="map")
    both_ways(client, rl.fit, "delta", trials[:300], optimizer=optax.adam(0.1))
    both_ways(client, rl.recover, "delta", "reversal", datasets=300, trials=60)
    both_ways(client, rl.sweep, "delta", "bandit", record=lambda step: step.value.max(), every=50)


def test_a_users_file_travels_with_the_work(client, command, tmp_path):
    (tmp_path / "mine.py").write_text((EXAMPLES / "my_model.py").read_text())
    words = "fit", "mine.py:Fictive", EXAMPLES / "simulated_mice.csv"
    status, output, messages = command(*words, "--scheduler", client.scheduler.address)
    assert (status, output) == command(*words)[:2] and "Dask cluster of 2 workers" in messages

    # The workers never see this one on disk.
    (tmp_path / "gone.py").write_text((EXAMPLES / "my_task.py").read_text())
    task = rl.task("gone.py:Baited")
    (tmp_path / "gone.py").unlink()
    both_ways(client, rl.simulate, "delta", task)


def test_a_class_from_a_notebook_travels_too(client, trials):
    class Local(rl.Model):
        rate: rl.Scalar = rl.parameter(0, 1)

        def init(self, design, key):
            return jnp.zeros(2)

        def predict(self, values, step):
            return rl.Choice(3 * values)

        def update(self, values, step):
            return values + self.rate * step.chosen * (step.reward - values)

    class Coin(rl.Task):
        chance: float = 0.5

        def design(self):
            return rl.Design((1, 2))

        def answer(self, state, step, key):
            return state, {"reward": jax.random.bernoulli(key, self.chance)}

    both_ways(client, rl.fit, Local, trials)
    both_ways(client, rl.recover, Local, Coin(chance=0.9), datasets=10)
    both_ways(client, rl.simulate, Local, Coin(chance=0.9))


def test_a_mistake_on_a_worker_keeps_its_message(client):
    with pytest.raises(rl.RlmapsError, match="reaches 199"):
        rl.sweep("delta", "bandit", by="trial", client=client)


def test_a_worker_that_is_killed_midway_changes_nothing(client):
    trials = rl.simulate("delta", "reversal", subjects=6000, quiet=True)
    expected, before = rl.fit("delta", trials, quiet=True).table, jobs_done(client)
    victim, killed_after = min(client.run(os.getpid).values()), []

    def kill():
        while (done := jobs_done(client) - before) < 10:
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        killed_after.append(done)

    killer = threading.Thread(target=kill, daemon=True)
    killer.start()
    found = rl.fit("delta", trials, chunk_size=20, client=client, quiet=True).table
    killer.join(10)
    assert killed_after[0] < 250 and victim not in client.run(os.getpid).values()
    np.testing.assert_allclose(found.select_dtypes(float), expected.select_dtypes(float), rtol=1e-9)


def test_a_search_over_models(client, trials):
    both_ways(client, rl.discover, trials, rules="delta", parts="bias", only_named=True)
