"""hBayesDM's likelihoods again. Each loop takes one subject's rows, and yields probabilities."""

import collections
import functools

import numpy as np
from scipy.special import expit, softmax


def yes_or_no(logit, yes):
    return expit(logit if yes else -logit)


def net(t):
    return t.outcome if hasattr(t, "outcome") else t.gain - abs(t.loss)


def delta(p, rows, arms):
    q = np.zeros(arms)
    for t in rows:
        yield softmax(p["tau"] * q)[t.choice - 1]
        q[t.choice - 1] += p["A"] * (net(t) - q[t.choice - 1])


def two_tables(p, rows, arms):
    rates = p.get("Arew", p.get("A")), p.get("Apun", p.get("A"))
    tables, noise = np.zeros((2, arms)), p.get("xi", 0)
    for t in rows:
        yield (1 - noise) * softmax(tables.sum(axis=0))[t.choice - 1] + noise / arms
        outcomes = p.get("R", 1) * t.gain, -p.get("P", 1) * abs(t.loss)
        for table, rate, outcome in zip(tables, rates, outcomes, strict=True):
            learned = (1 - rate) * table[t.choice - 1] + rate * outcome
            table *= 1 - p.get("d", rate)
            table[t.choice - 1] = learned


def kalman(p, rows, arms):
    mean, variance = np.full(arms, p["mu0"]), np.full(arms, p["s0"] ** 2)
    for t in rows:
        a = t.choice - 1
        yield softmax(p["beta"] * mean)[a]
        precision = 1 / variance[a] + 1 / 16
        mean[a], variance[a] = (mean[a] / variance[a] + net(t) / 16) / precision, 1 / precision
        mean = p["theta"] + p["lambda"] * (mean - p["theta"])
        variance = p["lambda"] ** 2 * variance + p["sD"] ** 2


def reversal(p, rows, blocks=False):
    for i, t in enumerate(rows):
        if i == 0 or (blocks and t.block != rows[i - 1].block):
            q, experience = np.zeros(2), np.zeros(2)
        a, won = t.choice - 1, np.sign(t.outcome)
        yield yes_or_no(p["beta"] * (q[0] - q[1] - p.get("alpha", 0)), a == 0)
        if "phi" in p:
            total = p["phi"] * experience[a] * q[a] + won
            experience[a] = p["rho"] * experience[a] + 1
            q[a] = total / experience[a]
        elif "Arew" in p:
            q[a] += p["Arew" if won > 0 else "Apun"] * (won - q[a])
        else:
            rate = p["eta"] if "eta" in p else p["eta_pos" if won >= q[a] else "eta_neg"]
            q[a] += rate * (won - q[a])
            q[1 - a] += rate * (-won - q[1 - a])


def go_nogo(p, rows):
    q, value = np.zeros((5, 2)), np.zeros(5)
    for t in rows:
        logit = q[t.cue, 1] - q[t.cue, 0] + p.get("b", 0) + p.get("pi", 0) * value[t.cue]
        yield (1 - p["xi"]) * yes_or_no(logit, t.keyPressed) + p["xi"] / 2
        felt = t.outcome * p.get("rho", p.get("rhoRew" if t.outcome >= 0 else "rhoPun"))
        q[t.cue, t.keyPressed] += p["ep"] * (felt - q[t.cue, t.keyPressed])
        value[t.cue] += p["ep"] * (felt - value[t.cue])


def utility(p, x, curvature):
    return abs(x) ** p.get(curvature, 1) * (1 if x >= 0 else -p.get("lambda", 1))


def prospect_valence(p, rows, decays=False):
    q, staying, w = np.zeros(4), np.zeros(4), p.get("w", 1)
    for t in rows:
        a, u = t.choice - 1, utility(p, net(t) / 100, "alpha")
        yield softmax((3 ** p["cons"] - 1) * (w * q + (1 - w) * staying))[a]
        if decays:
            q *= p["A"]
        q[a] += u if decays else p["A"] * (u - q[a])
        staying *= p.get("K", 0)
        staying[a] += p.get("epP" if net(t) >= 0 else "epN", 0)


def outcome_representation(p, rows):
    q, frequency, recent = np.zeros((3, 4))
    for t in rows:
        a, x = t.choice - 1, net(t) / 100
        yield softmax(q + p["betaF"] * frequency + p["betaP"] * recent)[a]
        own, other = (p["Arew"], p["Apun"]) if x >= 0 else (p["Apun"], p["Arew"])
        q[a] += own * (x - q[a])
        for deck in range(4):
            rate, target = (own, np.sign(x)) if deck == a else (other, -np.sign(x) / 3)
            frequency[deck] += rate * (target - frequency[deck])
        recent[a] = 1
        recent /= 3 ** p["K"]


def rate_for(p, error):
    return p["alpha"] if "alpha" in p else p["alpha_pos" if error > 0 else "alpha_neg"]


def selection(p, rows):
    q = collections.defaultdict(float)
    for t in rows:
        first, second = str(t.type)
        yield yes_or_no(p["beta"] * (q[first] - q[second]), t.choice)
        taken = first if t.choice else second
        q[taken] += rate_for(p, t.reward - q[taken]) * (t.reward - q[taken])


def diffusion(p, rows):
    """Densities, by the sine series of Feller (1968) at the bound that was reached."""
    q, k = np.full((4, 2), 0.5), np.arange(1, 200)
    for t in rows:
        a, time = t.choice - 1, t.RT - p["tau"]
        width = p["a"] * (t.iter / 10) ** p.get("bp", 0)
        toward = p["v"] * (q[t.cond, a] - q[t.cond, 1 - a])
        modes = k * np.sin(k * np.pi / 2) * np.exp(-((k * np.pi / width) ** 2) * time / 2)
        yield np.pi / width**2 * np.exp(toward * width / 2 - toward**2 * time / 2) * modes.sum()
        error = t.feedback - q[t.cond, a]
        q[t.cond, a] += rate_for(p, error) * error


def two_step(p, rows):
    a1, a2, beta1, beta2 = (p.get(x, p.get(x[:-1])) for x in ("a1", "a2", "beta1", "beta2"))
    first, second, last = np.zeros(2), np.zeros((2, 2)), np.zeros(2)
    for t in rows:
        a, (state, b) = t.level1_choice - 1, divmod(t.level2_choice - 1, 2)
        planned = np.array([[0.7, 0.3], [0.3, 0.7]]) @ second.max(axis=1)
        yield softmax(beta1 * (p["w"] * planned + (1 - p["w"]) * first) + p["pi"] * last)[a]
        yield softmax(beta2 * second[state])[b]
        first[a] += a1 * (second[state, b] - first[a])
        second[state, b] += a2 * (t.reward - second[state, b])
        first[a] += a1 * p.get("lambda", 1) * (t.reward - second[state, b])
        last = np.eye(2)[a]


def distorted(p, chance):
    return min(max(0.5 + p["gamma"] * (chance - 0.5), 0), 1)


def coupled_threats(p, rows):
    blue = 0.5
    for t in rows:
        gap = distorted(p, 1 - blue) * t.orangePunish - distorted(p, blue) * t.bluePunish
        yield yes_or_no(p["beta"] * gap, t.choice == 1)
        blue += p["A"] * (t.outcome - blue)


def remembered_threats(p, rows):
    chance, threat = np.zeros((2, 2))
    for t in rows:
        a = t.choice - 1
        yield softmax(-p["beta"] * threat)[a]
        chance[a] += p["A"] * (t.outcome - chance[a])
        threat[a] = distorted(p, chance[a]) * (t.bluePunish, t.orangePunish)[a]


def gaussian_filter(p, rows):
    m2, m3, p2, p3, lagged, kappa = 0.5, 1, 10, 1, None, p["kappa"]
    for t in rows:
        if lagged is not None:
            yield yes_or_no(p["zeta"] * lagged, t.y)
        lagged, h, v = m2, expit(m2), np.exp(kappa * m3 + p["omega_1"])
        q2, q3 = 1 / (1 / p2 + v), 1 / (1 / p3 + np.exp(p["omega_2"]))
        p2 = q2 + h * (1 - h)
        m2 += (t.u - h) / p2
        d, w = (1 / p2 + (m2 - lagged) ** 2) * q2 - 1, v * q2
        p3 = q3 + kappa**2 * w * (w + (2 * w - 1) * d) / 2
        m3 += kappa * w * d / (2 * p3)


def ultimatum(p, rows):
    norm, seen = 10, [10] * 4
    for t in rows:
        seen.append(t.offer)
        norm = norm if "ep" in p else np.mean(seen)
        unease = p["alpha"] * max(norm - t.offer, 0) + p.get("beta", 0) * max(t.offer - norm, 0)
        yield yes_or_no(p["tau"] * (t.offer - unease), t.accept)
        norm += p.get("ep", 0) * (t.offer - norm)


def balloons(p, rows):
    pumps = safe = 0
    for t in rows:
        for pump in range(1, t.pumps + 2 - t.explosion):
            if "gam" in p:
                urge = -p["gam"] / np.log((p["phi"] + p["eta"] * safe) / (1 + p["eta"] * pumps))
                urge -= pump
            else:
                prior = np.exp(-p["eta"] * pumps)
                risk = prior * p["phi"] + (1 - prior) * (1 - safe / pumps if pumps else 0)
                prizes, chances = np.array([1, -p["lambda"] * (pump - 1)]), [1 - risk, risk]
                urge = prizes @ chances + p["rho"] * (prizes - prizes @ chances) ** 2 @ chances
            yield yes_or_no(p["tau"] * urge, pump <= t.pumps)
        pumps, safe = pumps + t.pumps, safe + t.pumps - t.explosion


# The piles that the deck's first cards match by colour, form and number.
CARDS = [211, 134, 412, 141, 224, 331, 414, 143, 234, 342, 421, 113, 432, 321, 213]


def card_sorting(p, rows):
    attention = np.ones(3) / 3
    for i, (t, card) in enumerate(zip(rows, CARDS, strict=True)):
        piles = np.array(list(str(card)), int)
        pulls = [(attention ** p["d"])[piles == pile].sum() for pile in (1, 2, 3, 4)]
        pulls = 0.9998 * np.array(pulls) + 0.0001 * (i > 0)
        yield pulls[t.choice - 1] / pulls.sum()
        signal = attention * ((piles == t.choice) == t.outcome)
        rate = p["r" if t.outcome else "p"]
        attention = (1 - rate) * attention + rate * signal / signal.sum()
        attention = 0.9998 * attention / attention.sum() + 0.0001


def discounting(p, rows):
    def worth(amount, delay):
        if "k" in p:
            return amount / (1 + p["k"] * delay)
        return amount * np.exp(-((p["r"] * delay) ** p.get("s", 1)))

    for t in rows:
        gap = worth(t.amount_later, t.delay_later) - worth(t.amount_sooner, t.delay_sooner)
        yield yes_or_no(p["beta"] * gap, t.choice)


def risk(p, rows):
    for t in rows:
        gain, loss, sure = (utility(p, x, "rho") for x in (t.gain, -abs(t.loss), t.cert))
        yield yes_or_no(p["tau"] * ((gain + loss) / 2 - sure), t.gamble)


def description(p, rows):
    def worth(chance, high, low):
        pairs = (chance, high), (1 - chance, low)
        return sum(
            np.exp(-(np.log(1 / x) ** p["tau"])) * utility(p, y, "rho") for x, y in pairs if x
        )

    for t in rows:
        gap = worth(t.opt1hprob, t.opt1hval, t.opt1lval) - worth(
            t.opt2hprob, t.opt2hval, t.opt2lval
        )
        yield yes_or_no(p["beta"] * gap, t.choice == 1)


def _each(prefix, endings, loop, **settings):
    return {prefix + x: functools.partial(loop, **settings) for x in endings.split()}


_TWO_TABLES = "2par_lapse 4par lapse lapse_decay singleA_lapse"
LOOPS = {
    **_each("bandit2arm_", "delta", delta, arms=2),
    **_each("bandit4arm_", _TWO_TABLES, two_tables, arms=4),
    **_each("bandit4arm2_", "kalman_filter", kalman, arms=4),
    **_each("banditNarm_", "delta", delta, arms=3),
    **_each("banditNarm_", _TWO_TABLES, two_tables, arms=3),
    **_each("banditNarm_", "kalman_filter", kalman, arms=3),
    **_each("prl_", "ewa rp fictitious fictitious_woa fictitious_rp fictitious_rp_woa", reversal),
    **_each("prl_", "rp_multipleB fictitious_multipleB", reversal, blocks=True),
    **_each("gng_", "m1 m2 m3 m4", go_nogo),
    **_each("igt_", "pvl_delta vpp", prospect_valence),
    **_each("igt_", "pvl_decay", prospect_valence, decays=True),
    **_each("igt_", "orl", outcome_representation),
    **_each("pst_", "Q gainloss_Q", selection),
    **_each("pstRT_", "rlddm1 rlddm6", diffusion),
    **_each("ts_", "par4 par6 par7", two_step),
    **_each("alt_", "delta", coupled_threats),
    **_each("alt_", "gamma", remembered_threats),
    **_each("hgf_", "ibrb ibrb_single", gaussian_filter),
    **_each("ug_", "delta bayes", ultimatum),
    **_each("bart_", "par4 ewmv", balloons),
    **_each("wcs_", "sql", card_sorting),
    **_each("dd_", "hyperbolic exp cs hyperbolic_single cs_single", discounting),
    **_each("ra_", "prospect noLA noRA", risk),
    **_each("dbdm_", "prob_weight", description),
}
