import os
from pathlib import Path

import jax
import pandas as pd
import pytest

import rlmaps as rl
from rlmaps.cli.main import main

# Most of the tests' time goes to compiling, which this shortens by a fifth.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")


@pytest.fixture(autouse=True, scope="session")
def compilation_cache(tmp_path_factory):
    """Keeps the tests' compiled code out of the user's own cache."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["XDG_CACHE_HOME"] = str(folder)
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(folder / "rlmaps"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture
def float64():
    """For the pure functions. Drivers are tested without it, as users call them."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RLMAPS_DATA"):
        pytest.skip("set RLMAPS_DATA to the folder of published data sets (docs/validation.md)")
    return Path(os.environ["RLMAPS_DATA"])


@pytest.fixture(scope="session")
def _simulated():
    trials = rl.simulate("delta", "reversal", subjects=4, trials=60, seed=3, quiet=True)
    return trials[["subject", "trial", "choice", "reward"]]


@pytest.fixture
def trials(_simulated) -> pd.DataFrame:
    """Four simulated subjects of 60 trials, with choices 1 and 2."""
    return _simulated.copy()


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
