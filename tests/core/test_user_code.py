"""A user's own models and tasks."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from tests.paths import EXAMPLES

MODEL = """
import jax.numpy as jnp
import numpy as np
import rlmaps as rl

class Mine(rl.Model):
    learning_rate: rl.Scalar = rl.parameter(0, 1)
    inverse_temperature: rl.Scalar = rl.parameter(0, 100)

    def init(self, design, key):
        return {init}

    def predict(self, values, step):
        return {predict}

    def update(self, values, step):
        return {update}
"""
SOUND = {
    "init": "jnp.zeros(design.n_actions)",
    "predict": "rl.Choice(self.inverse_temperature * values)",
    "update": "values + self.learning_rate * step.chosen * (step.reward - values)",
}


@pytest.fixture
def written(tmp_path):
    def write(**methods):
        (tmp_path / "a+b.py").write_text(MODEL.format(**SOUND | methods))
        return f"{tmp_path}/a+b.py:Mine"

    return write


@pytest.mark.parametrize(
    "methods",
    [
        {},
        {
            "update": "values.at[step.choice].add("
            "self.learning_rate * (step.reward - values[step.choice]))"
        },
        {
            "predict": "rl.Choice(probabilities=jnp.exp("
            "self.inverse_temperature * (values - jnp.sort(values)[-1])))"
        },
    ],
    ids=["masks", "indexing", "probabilities"],
)
def test_any_way_of_writing_the_delta_rule_fits_like_the_built_in_one(trials, written, methods):
    mine, built_in = (
        rl.fit(name, trials, quiet=True).table for name in (written(**methods), "delta")
    )
    pd.testing.assert_frame_equal(mine, built_in, rtol=1e-4)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (
            {"update": "values + 1 if step.reward > 0 else values"},
            r"Mine.update.*line 17.*jnp.where",
        ),
        ({"update": "np.exp(values)"}, r"Mine.update.*jax.numpy"),
        ({"update": "values.sum()"}, r"Mine.update.*\(2,\).*returned \(\)"),
        ({"update": "None"}, "Mine.update.*returned None"),
        ({"update": "values + jnp.ones(3)"}, "Mine.update.*shapes"),
        ({"update": "values * step.stake"}, "Mine.update.*no 'stake'.*cues"),
        ({"predict": "rl.Choice(values * step.reward)"}, "Mine.predict.*not known yet"),
        ({"predict": "rl.Choice(values * step.chosen)"}, "Mine.predict.*not known yet"),
        ({"predict": "rl.Choice(values[0])"}, r"Mine.predict.*\(2,\)"),
        ({"predict": "values"}, "Mine.predict must return a distribution"),
        ({"init": "jnp.array([0, 0])"}, "Mine.update.*0.0, not 0"),
        ({"init": "'empty'"}, "Mine.init must return arrays"),
        ({"init": "jnp.zeros(design.arms)"}, "Mine.init failed"),
        ({"init": "("}, "Loading.*SyntaxError"),
    ],
)
@pytest.mark.parametrize("action", ["fit", "simulate", "latents"])
def test_a_mistake_is_named_with_its_method(trials, written, methods, message, action):
    fix = {"learning_rate": 0.5, "inverse_temperature": 1} if action == "latents" else {}
    with pytest.raises(rl.ModelError, match=message):
        getattr(rl, action)(
            written(**methods), "bandit" if action == "simulate" else trials, fix=fix, quiet=True
        )


def test_a_likelihood_that_is_never_finite_is_reported(trials, written):
    with pytest.raises(rl.DataError, match="not finite"):
        rl.fit(written(predict="rl.Choice(jnp.log(values - 1))"), trials, quiet=True)


def test_a_wrong_class_name_lists_the_right_ones(written):
    with pytest.raises(rl.RlmapsError, match="It defines: Mine"):
        rl.model(written().replace("Mine", "Other"))


def test_the_example_model_takes_parts_and_is_recovered_on_the_example_task():
    model, task = f"{EXAMPLES}/my_model.py:Fictive+stickiness", f"{EXAMPLES}/my_task.py:Baited"
    truth = {
        "learning_rate": 0.4,
        "fictive_rate": 0.2,
        "inverse_temperature": 3.0,
        "stickiness": -0.5,
    }
    rows = rl.simulate(
        model, task, subjects=1, trials=5000, fix=truth, settings={"left": "0.3"}, quiet=True
    )
    found = rl.fit(model, rows, quiet=True).table.iloc[0]
    for name, value in truth.items():
        assert abs(found[name] - value) < 3.5 * found[f"{name}_se"] < 1
    assert "toward its opposite" in rl.models(model)


class Cued(rl.Model):
    weight: rl.Scalar = rl.parameter()

    cues = ("contrast", rl.Role("light", labels=("off", "on")))
    outcomes = ()
    learns_across_sessions = True

    def init(self, design, key):
        return 0.0

    def predict(self, seen, step):
        return rl.Choice(jnp.array([0, self.weight * step.contrast * step.light]))

    def update(self, seen, step):
        return seen + 1

    def latents(self, seen, step):
        return {"seen": seen}


def test_a_model_declares_its_own_columns_and_whether_sessions_reset():
    rows = pd.DataFrame(
        {
            "subject": 1,
            "session": [1, 1, 2],
            "choice": [0, 1, 1],
            "contrast": [1, 2, 3],
            "light": ["on", "off", "on"],
        }
    )
    found = rl.latents(Cued(weight=0.5), rows, quiet=True)
    np.testing.assert_allclose(found["probability_1"], 1 / (1 + np.exp([-0.5, 0, -1.5])))
    assert found["seen"].tolist() == [0, 1, 2]
    with pytest.raises(rl.DataError, match=r"row 1.*'dim'.*off, on"):
        rl.latents(Cued(weight=0.5), rows.replace("off", "dim"), quiet=True)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda state, step: {"reward": 1.0}, r"Broken.answer must return \(state, outcomes\)"),
        (lambda state, step: (state, {"points": 1.0}), "needs reward, which Broken.answer"),
        (lambda state, step: (state, {"reward": step.chosen}), "Broken.answer must give 'reward'"),
        (
            lambda state, step: (state, {"reward": 1 if step.choice else 0}),
            "Broken.answer.*jnp.where",
        ),
    ],
)
def test_a_mistake_in_a_task_is_named(answer, message):
    class Broken(rl.Task):
        def design(self):
            return rl.Design(actions=(1, 2))

        def answer(self, state, step, key):
            return answer(state, step)

    with pytest.raises(rl.ModelError, match=message):
        rl.simulate("delta", Broken, quiet=True)
