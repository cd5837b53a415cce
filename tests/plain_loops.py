"""Each learner again, as a generator that yields choice probabilities and is sent the trial."""

import collections
import itertools

import numpy as np
from scipy import stats
from scipy.special import expit, softmax


def wsls(p, n):
    chances = np.full(n, 1 / n)
    while True:
        t = yield chances
        stay = p.win_stay if t.reward > 0 else 1 - p.lose_shift
        chances = np.full(n, (1 - stay) / (n - 1))
        chances[t.a] = stay


def pearce_hall(p, n):
    q, attention = np.zeros(n), np.ones(n)
    while True:
        t = yield softmax(p.inverse_temperature * q)
        error = t.reward - q[t.a]
        q[t.a] += p.learning_rate * min(attention[t.a], 1) * error
        attention[t.a] = (
            p.associability_rate * abs(error) + (1 - p.associability_rate) * attention[t.a]
        )


def kalman(p, n):
    q, variance = np.zeros(n), np.ones(n)
    while True:
        t = yield softmax(p.inverse_temperature * q)
        precision = 1 / variance[t.a] + 1
        q[t.a], variance[t.a] = (q[t.a] / variance[t.a] + t.reward) / precision, 1 / precision
        variance += p.drift**2


def hidden_state(p, n):
    belief = np.full(n, 1 / n)
    switching = np.where(np.eye(n), 1 - p.switch_rate, p.switch_rate / (n - 1))
    while True:
        t = yield softmax(p.inverse_temperature * belief)
        wins = np.where(np.arange(n) == t.a, p.reliability, 1 - p.reliability)
        belief = switching @ (belief * (wins if t.reward > 0 else 1 - wins))
        belief /= belief.sum()


def ewa(p, n):
    q, weight = np.zeros(n), np.ones(n)
    while True:
        t = yield softmax(p.inverse_temperature * q)
        total = q[t.a] * weight[t.a] * p.value_retention + t.reward
        weight[t.a] = weight[t.a] * p.experience_retention + 1
        q[t.a] = total / weight[t.a]


def actor_critic(p, n):
    value, preference = 0, np.zeros(n)
    while True:
        t = yield softmax(preference)
        preference[t.a] += p.actor_rate * (t.reward - value)
        value += p.critic_rate * (t.reward - value)


def opal(p, n):
    q, go, nogo = np.full(n, 0.5), np.ones(n), np.ones(n)
    while True:
        t = yield softmax(p.inverse_temperature * (go - nogo))
        error = t.reward - q[t.a]
        q[t.a] += p.critic_rate * error
        go[t.a] += p.go_rate * go[t.a] * error
        nogo[t.a] -= p.nogo_rate * nogo[t.a] * error


def go_nogo(p, n):
    q, value = np.zeros(2), 0
    while True:
        t = yield softmax(p.inverse_temperature * q + [0, p.go_bias + p.pavlovian_bias * value])
        q[t.a] += p.learning_rate * (t.reward - q[t.a])
        value += p.learning_rate * (t.reward - value)


def prospect(p, n):
    q, staying = np.zeros(n), np.zeros(n)
    weight = getattr(p, "value_weight", 1)
    while True:
        t = yield softmax((3**p.consistency - 1) * (weight * q + (1 - weight) * staying))
        utility = abs(t.reward / 100) ** p.curvature * (1 if t.reward >= 0 else -p.loss_aversion)
        if hasattr(p, "retention"):
            q *= p.retention
            q[t.a] += utility
        else:
            q[t.a] += p.learning_rate * (utility - q[t.a])
        if weight < 1:
            staying *= p.perseverance_retention
            staying[t.a] += p.gain_impact if t.reward >= 0 else p.loss_impact


def orl(p, n):
    q, frequency, recent = np.zeros((3, n))
    while True:
        t = yield softmax(q + p.frequency_weight * frequency + p.perseverance_weight * recent)
        own, other = (p.gain_rate, p.loss_rate) if t.reward >= 0 else (p.loss_rate, p.gain_rate)
        q[t.a] += own * (t.reward / 100 - q[t.a])
        for deck in range(n):
            rate, target = (
                (own, np.sign(t.reward)) if deck == t.a else (other, -np.sign(t.reward) / 3)
            )
            frequency[deck] += rate * (target - frequency[deck])
        recent[t.a] = 1
        recent /= 3**p.perseverance_decay


def delta_with_part(p, n):
    q, trace, count = np.zeros((3, n))
    p = collections.defaultdict(float, {"loss_sensitivity": 1} | vars(p))
    while True:
        t = yield softmax(
            p["inverse_temperature"] * q
            + p["trace_weight"] * trace
            + p["bonus"] / np.sqrt(1 + count)
        )
        for b in range(n):
            if b == t.a:
                q[b] += p["learning_rate"] * (
                    min(t.reward, 0) * p["loss_sensitivity"] + max(t.reward, 0) - q[b]
                )
            else:
                q[b] += p["fictive_rate"] * (-t.reward - q[b]) - p["forgetting_rate"] * q[b]
                q[b] += p["unchosen_rate"] * (getattr(t, "unchosen_reward", 0) - q[b])
            trace[b] += p["trace_rate"] * ((b == t.a) - trace[b])
        count[t.a] += 1


def delta_with_history(p, n):
    """Each term is summed anew over the whole past."""
    p, q, past = collections.defaultdict(float, vars(p)), np.zeros(n), []
    while True:
        logits = p["inverse_temperature"] * q
        for back, old in enumerate(reversed(past)):
            share = p["reward_trace_rate"] * (1 - p["reward_trace_rate"]) ** back
            logits[old.a] += p["reward_trace_weight"] * share * (1 if old.reward > 0 else -1)
            logits[old.a] += p["two_back"] * (back == 1)
        if past and past[-1].reward > 0:
            logits[past[-1].a] += p["after_win"]
        elif past:
            repeats = [1 if x.a == y.a else -1 for x, y in itertools.pairwise(past)][::-1]
            shares = p["repeating_rate"] * (1 - p["repeating_rate"]) ** np.arange(len(repeats))
            logits[past[-1].a] += p["after_loss"] + p["repeating_weight"] * (shares @ repeats)
        t = yield softmax(logits)
        q[t.a] += p["learning_rate"] * (t.reward - q[t.a])
        past.append(t)


def logistic(p, n):
    past = []
    while True:
        logits = np.array([0, p.bias])
        for back, old in enumerate(past[::-1][:5], 1):
            logits[old.a] += vars(p)[f"choice_{back}"] + vars(p)[f"reward_{back}"] * old.reward
        past.append((yield softmax(logits)))


def double_trace(p, n):
    q, fast, slow = np.full(n, 0.5), np.zeros(n), np.zeros(n)
    while True:
        t = yield softmax(p.inverse_temperature * (q + p.fast_weight * fast + p.slow_weight * slow))
        for trace, rate, gain in (
            (q, p.learning_rate, t.reward),
            (fast, p.fast_rate, 1),
            (slow, p.fast_rate * p.slow_ratio, 1),
        ):
            trace *= 1 - rate
            trace[t.a] += rate * gain


def threshold(p, n):
    t = yield np.full(n, 1 / n)
    value = p.threshold
    while True:
        last, value = t.a, value + p.learning_rate * (t.reward - value)
        stay = expit(p.inverse_temperature * (value - p.threshold))
        t = yield np.where(np.arange(n) == last, stay, (1 - stay) / (n - 1))
        value = value if t.a == last else p.threshold


def habits(p, n):
    tendencies = np.zeros(3)
    kept = np.array([p.reward_retention, p.habit_retention, p.gambler_retention])
    while True:
        pull = tendencies @ [p.reward_weight, p.habit_weight, p.gambler_weight] + p.bias
        t = yield softmax([-pull, pull])
        c, f = 2 * t.a - 1, 2 * t.reward - 1
        tendencies = kept * tendencies + (1 - kept) * [f * c, c, c - f * c]


def enhanced(m3, p3, omega2, omega3, before, spread):
    """The top level of the eHGF, from the lower level's variance and its posterior's spread."""
    q3, v = 1 / (1 / p3 + np.exp(omega3)), np.exp(m3 + omega2)
    m3 += v / (before + v) * (spread / (before + v) - 1) / (2 * q3)
    v = np.exp(m3 + omega2)
    w, r, d = v / (before + v), (v - before) / (before + v), spread / (before + v) - 1
    return m3, q3 + max(0, w * (w + r * d) / 2)


def hgf(p, n):
    m2, p2, m3, p3 = 0, 10, 1, 1
    while True:
        h = min(max(expit(m2), 0.001), 0.999)
        powers = np.array([1 - h, h]) ** p.inverse_temperature
        t = yield powers / powers.sum()
        u, before = t.a if t.reward > 0 else 1 - t.a, 1 / p2
        p2 = 1 / (before + np.exp(m3 + p.tonic_volatility)) + h * (1 - h)
        m2, spread = m2 + (u - h) / p2, 1 / p2 + ((u - h) / p2) ** 2
        m3, p3 = enhanced(m3, p3, p.tonic_volatility, p.meta_volatility, before, spread)


def volatile(w, v, change, noise, rate):
    k = (w + v) / (w + v + noise)
    after = (1 - k) * (w + v)
    return after, v + rate * (change**2 + after + w - 2 * (1 - k) * w - v)


def volatile_kalman(p, n):
    m, w, v = 0, p.noise_variance, p.initial_volatility
    while True:
        t = yield softmax([0, p.inverse_temperature * m])
        change = np.sqrt(w + v) * ((t.a if t.reward > 0 else 1 - t.a) - expit(m))
        m, (w, v) = m + change, volatile(w, v, change, p.noise_variance, p.volatility_rate)


# These take all of a subject's rows, and give the probability of each choice that was made.


def two_step(p, rows):
    weight = getattr(p, "model_based_weight", 0 if hasattr(p, "first_rate") else 1)
    first, second, last = np.zeros(2), {"2": np.zeros(2), "3": np.zeros(2)}, None
    rate, key = getattr(p, "transition_rate", 0), None
    leads = np.full((2, 2), 0.5) if rate else np.array([[0.7, 0.3], [0.3, 0.7]])
    for one, two in zip(rows[::2], rows[1::2], strict=True):
        planned = leads @ [second["2"].max(), second["3"].max()]
        logits = p.first_inverse_temperature * (weight * planned + (1 - weight) * first)
        keys = ["right", "left"] if getattr(one, "swapped", 0) else ["left", "right"]
        logits += getattr(p, "key_perseveration", 0) * np.array([x == key for x in keys])
        key = keys[one.a]
        leads[one.a] += rate * ([two.state == "2", two.state == "3"] - leads[one.a])
        yield softmax(logits + p.perseveration * np.array([last == 0, last == 1]))[one.a]
        q, last = second[two.state], one.a
        yield softmax(p.second_inverse_temperature * q)[two.a]
        if weight < 1:
            first[one.a] += p.first_rate * (q[two.a] - first[one.a])
            first[one.a] += p.first_rate * p.eligibility * (two.reward - q[two.a])
        q[two.a] += p.second_rate * (two.reward - q[two.a])


def two_step_kool(p, rows):
    first, second = collections.defaultdict(float), [0, 0]
    last = key = None
    for t in rows:
        keys, w = (
            (["right", "left"] if getattr(t, "swapped", 0) else ["left", "right"]),
            p.model_based_weight,
        )
        logits = [
            p.inverse_temperature * (w * second[a] + (1 - w) * first[t.start_state, a])
            + p.perseveration * (last == (t.start_state, a))
            + getattr(p, "key_perseveration", 0) * (keys[a] == key)
            for a in (0, 1)
        ]
        yield softmax(logits)[t.a]
        last, key, error = (t.start_state, t.a), keys[t.a], t.reward - second[t.a]
        first[last] += p.learning_rate * (second[t.a] - first[last])
        first[last] += p.learning_rate * p.eligibility * error
        second[t.a] += p.learning_rate * error


def rodent_two_step(p, rows):
    names = ("model_based", "model_free", "transition", "perseveration")
    q = {name: np.zeros(2) for name in names}
    for t in rows:
        logits = sum(getattr(p, f"{x}_weight") * q[x] for x in names)
        yield softmax(logits + np.array([0, p.bias]))[t.a]
        usual, feedback = int(t.second_state) - 1, 2 * t.reward - 1
        for name, action, lesson in zip(
            names, [usual, t.a] * 2, [feedback] * 2 + [1, 1], strict=True
        ):
            q[name] *= 1 - getattr(p, f"{name}_rate")
            q[name][action] += getattr(p, f"{name}_rate") * lesson


def stay_regression(p, rows):
    yield 0.5
    for last, t in itertools.pairwise(rows):
        won, common = 2 * last.reward - 1, 1 if int(last.second_state) - 1 == last.a else -1
        weights = [p.stay, p.reward_effect, p.transition_effect, p.interaction]
        stay = expit(np.dot(weights, [1, won, common, won * common]))
        yield stay if t.a == last.a else 1 - stay


def hgf_continuous(p, rows):
    m1, p1, m2, p2, omega = 0, p.outcome_noise**-2, 1, 1, np.log(p.drift**2)
    for t in rows:
        yield stats.norm.pdf(t.response, m1, p.response_noise)
        before = 1 / p1
        p1 = 1 / (before + np.exp(m2 + omega)) + p.outcome_noise**-2
        change = (t.reward - m1) / (p1 * p.outcome_noise**2)
        m1 += change
        m2, p2 = enhanced(m2, p2, omega, p.meta_volatility, before, 1 / p1 + change**2)


def volatile_kalman_continuous(p, rows):
    m, w, v = 0, p.outcome_noise**2, p.drift**2
    for t in rows:
        yield stats.norm.pdf(t.response, m, p.response_noise)
        change = (w + v) / (w + v + p.outcome_noise**2) * (t.reward - m)
        m, (w, v) = m + change, volatile(w, v, change, p.outcome_noise**2, p.volatility_rate)


def successor(p, rows):
    m, rewards = np.eye(10), np.zeros(10)
    for i, t in enumerate(rows):
        x = 2 * (t.stimulus - 1) + t.a
        yield softmax(p.inverse_temperature * (m @ rewards)[x - t.a :][:2])[t.a]
        if t.step > 1:
            y = 2 * (rows[i - 1].stimulus - 1) + rows[i - 1].a
            m[y] += p.successor_rate * (np.eye(10)[y] + 0.9 * m[x] - m[y])
        rewards[x] += p.reward_rate * (t.reward - rewards[x])


def selection(p, rows):
    q = collections.defaultdict(float)
    for t in rows:
        shown = t.available.split("+")
        yield softmax([p.inverse_temperature * q[x] for x in shown])[shown.index(t.choice)]
        if not np.isnan(t.reward):
            q[t.choice] += (p.gain_rate if t.reward > q[t.choice] else p.loss_rate) * (
                t.reward - q[t.choice]
            )


def rlwm(p, rows):
    for i, t in enumerate(rows):
        if i == 0 or t.session != rows[i - 1].session:
            q, w, last = np.full((7, 3), 1 / 3), np.full((7, 3), 1 / 3), np.zeros(3)
        slow, fast = (softmax(25 * (x[t.stimulus] + p.repetition * last))[t.a] for x in (q, w))
        share = p.reliance * min(1, p.capacity / t.set_size)
        yield (1 - p.noise) * (share * fast + (1 - share) * slow) + p.noise / 3
        w, last = w + p.memory_decay * (1 / 3 - w), np.eye(3)[t.a]
        if t.reward:
            q[t.stimulus, t.a] += p.learning_rate * (1 - q[t.stimulus, t.a])
            w[t.stimulus, t.a] = 1


def conditioning(p, rows):
    """Densities, where the others give probabilities."""
    weights = collections.defaultdict(float)
    for t in rows:
        step = getattr(t, "step", 1)
        now, then = (
            sum(weights[cue, at] for cue in t.stimulus.split("+")) for at in (step, step + 1)
        )
        yield np.exp(-0.5 * ((t.response - p.baseline - p.gain * now) / p.noise) ** 2) / (
            p.noise * np.sqrt(2 * np.pi)
        )
        for cue in t.stimulus.split("+"):
            weights[cue, step] += p.learning_rate * (
                t.reward + getattr(p, "discount", 0) * then - now
            )


def for_each_stimulus(learner, actions):
    def run(p, rows):
        learners, chances = collections.defaultdict(lambda: learner(p, actions)), {}
        for t in rows:
            stimulus = getattr(t, "stimulus", None)
            if stimulus not in chances:
                chances[stimulus] = next(learners[stimulus])
            yield chances[stimulus][t.a]
            chances[stimulus] = learners[stimulus].send(t)

    return run


LOOPS = {
    **{
        x.__name__: for_each_stimulus(x, 2)
        for x in (wsls, pearce_hall, hidden_state, ewa, actor_critic, opal, go_nogo)
    },
    **{x.__name__: for_each_stimulus(x, 2) for x in (double_trace, threshold, habits, logistic)},
    **{
        f"delta+{x}": for_each_stimulus(delta_with_history, 2)
        for x in ("reward_trace", "after_win", "after_loss", "two_back", "repeating")
    },
    **{x.__name__: for_each_stimulus(x, 4) for x in (kalman, orl)},
    **dict.fromkeys(("pvl_delta", "pvl_decay", "vpp"), for_each_stimulus(prospect, 4)),
    **{
        f"delta+{x}": for_each_stimulus(delta_with_part, 2)
        for x in ("trace", "sensitivity", "forgetting", "fictive", "counterfactual")
    },
    "delta+bonus": for_each_stimulus(delta_with_part, 4),
    **dict.fromkeys(("two_step", "two_step_mf", "two_step_mb", "two_step_learned"), two_step),
    **{x.__name__: x for x in (two_step_kool, rodent_two_step, stay_regression)},
    **dict.fromkeys(("rescorla_wagner", "td"), conditioning),
    **{x.__name__: for_each_stimulus(x, 2) for x in (hgf, volatile_kalman)},
    **{x.__name__: x for x in (hgf_continuous, volatile_kalman_continuous)},
    **{x.__name__: x for x in (successor, selection, rlwm)},
}
