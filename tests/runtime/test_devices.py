"""Other hardware: several devices, and the accelerator's code path, run on a CPU."""

import contextlib
import os
import pickle
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from rlmaps.data.resident import Resident
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.inference.optimise import device_racing
from rlmaps.inference.optimise.descent import Descent
from rlmaps.runtime import hardware


def results():
    trials = rl.simulate("delta+stickiness", "reversal", subjects=150, trials=80, quiet=True)
    return [
        trials,
        rl.fit("delta", trials, quiet=True).table,
        rl.recover("delta", "reversal", datasets=70, trials=80, quiet=True).tables["estimates"],
        rl.sweep("daeb", "instrumental", runs=30, trials=50, record="gpe", every=25, quiet=True),
    ]


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        # Each optimum is within 1e-9 of the best log-likelihood, and so 4.5e-5 standard errors of
        # its place. For a vague estimate, that is more room than a share of its value, and
        # the errors move with it.
        for name in (name for name in a if f"{name}_se" in a):
            is_near = (a[name] - b[name]).abs() < 9e-5 * a[f"{name}_se"]
            a = a.assign(**{name: a[name].mask(is_near, b[name])})
        errors = a.filter(regex="_se$").columns
        pd.testing.assert_frame_equal(a[errors], b[errors], rtol=1e-3, atol=1e-6)
        a, b = a.drop(columns=errors), b.drop(columns=errors)
        pd.testing.assert_frame_equal(a, b, rtol=1e-4, atol=1e-6)
        if "loglik" in a:
            np.testing.assert_allclose(a["loglik"], b["loglik"], atol=1e-7)


@contextlib.contextmanager
def as_accelerator():
    with (
        hardware.on(hardware.Hardware(hardware.current().devices, is_cpu=False)),
        mock.patch.object(device_racing, "FEWEST_UNITS", 30),
    ):
        yield


@contextlib.contextmanager
def lowered_for_cuda(monkeypatch):
    """Collects each program that runs, as it would be sent to a GPU."""
    texts, program = {}, CompiledOnce._program

    def spy(self, arguments):
        found = program(self, arguments)
        if found[1] not in texts:
            traced = jax.jit(lambda *x: self._function(*x)).trace(*arguments)
            text = traced.lower(lowering_platforms=("cuda",)).as_text()
            texts[found[1]] = self._function.__name__, text
        return found

    monkeypatch.setattr(CompiledOnce, "_program", spy)
    with as_accelerator():
        yield texts


@pytest.mark.slow
def test_the_accelerators_path_gives_the_same_and_lowers_for_cuda(monkeypatch):
    expected, resident, of = results(), [], Resident.of
    monkeypatch.setattr(Resident, "of", lambda *given: resident.append(1) or of(*given))
    with lowered_for_cuda(monkeypatch) as texts:
        found = results()
        trials = expected[0][:640]
        rl.sample("delta", trials, chains=1, draws=20, warmup=20, retries=0, quiet=True)
        rl.fit("delta", trials, method="em", quiet=True)
        rl.latents("delta", trials, parameters=expected[1], quiet=True)
        rl.recover("daeb", "instrumental", datasets=2, trials=10, quiet=True)
        rl.recover("imprecise_map", "devaluation", datasets=2, method="wls", starts=1, quiet=True)
    assert_same(found, expected)
    assert resident
    assert {name for name, _ in texts.values()} >= {
        *("_begin", "_advance", "_recorded", "advance_blocks", "at_points", "_columns", "_batch"),
        "_race",
    }
    for name, text in texts.values():
        assert "callback" not in text and "xla_cpu" not in text, name


@pytest.mark.slow
def test_padding_on_the_device_changes_no_fit():
    options = {"datasets": 5, "trials": 30, "starts": 2, "quiet": True}
    expected = rl.recover("q_learning", "instrumental", **options).tables["estimates"]
    with as_accelerator():
        found = rl.recover("q_learning", "instrumental", **options).tables["estimates"]
    assert_same([found], [expected])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"starts": 2},
        {"starts": 2, "max_iterations": 5},
        {
            "starts": [
                {"gain_rate": x, "loss_rate": x, "inverse_temperature": 3} for x in (0.2, 0.8)
            ]
        },
    ],
)
def test_a_race_on_the_device_ends_as_one_on_the_host(monkeypatch, options):
    trials = rl.simulate("dual_rate", "reversal", subjects=150, trials=60, quiet=True)
    expected = rl.fit("dual_rate", trials, quiet=True, **options).table
    # Several batches, of which the last is padded, with several blocks in each.
    monkeypatch.setattr(device_racing, "units_at_once", lambda *_: 64)
    monkeypatch.setattr(Descent, "widest_block", 256)
    with as_accelerator():
        assert_same([rl.fit("dual_rate", trials, quiet=True, **options).table], [expected])


@pytest.mark.slow
def test_three_devices_share_the_lanes(tmp_path):
    script = f"""
import pickle
import rlmaps as rl
from rlmaps.engine.compiling import CompiledOnce
from tests.runtime.test_devices import as_accelerator, results

spans, call = set(), CompiledOnce.__call__
def spy(self, *arguments):
    found = call(self, *arguments)
    if self._function.__name__ == "advance_blocks":
        shards = found.addressable_shards
        spans.add((len(shards), len(found) // len(shards[0].data)))
    return found
CompiledOnce.__call__ = spy
found = results()
with as_accelerator():
    again = rl.recover("delta", "reversal", datasets=70, trials=80, quiet=True)
found.append(again.tables["estimates"])
pickle.dump((found, spans), open({str(tmp_path / "found")!r}, "wb"))
rl.simulate("delta", "bandit", device="cpu:0,2")
"""
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=3"
    environment = os.environ | {
        "XLA_FLAGS": flags,
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    found, spans = pickle.loads((tmp_path / "found").read_bytes())
    expected = results()
    assert_same(found, [*expected, expected[2]])
    assert spans == {(3, 3)} and "Running on 2 × CPU" in run.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--device", "fast"], "cpu, gpu"),
        (["--device", "cpu:7"], "no cpu:7"),
        (["--device", "cpu", "--scheduler", "anywhere"], "their own devices"),
        pytest.param(
            ["--device", "gpu"],
            "'cuda' extra",
            marks=pytest.mark.skipif("jax.default_backend() != 'cpu'", reason="there is a GPU"),
        ),
    ],
)
def test_a_device_that_is_not_there_is_refused(command, options, words):
    status, output, messages = command("simulate", "delta", "bandit", *options)
    assert (status, output) == (1, "") and words in messages


def test_a_named_device_is_announced(command):
    assert "Running on CPU." in command("simulate", "delta", "bandit", "--device", "cpu")[2]


def test_a_missing_dask_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "rlmaps.runtime.cluster", raising=False)
    status, _, messages = command("simulate", "delta", "bandit", "--scheduler", "anywhere")
    assert status == 1 and "'dask' extra" in messages
