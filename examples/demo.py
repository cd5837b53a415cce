"""Simulate 10,000 data sets, fit them again, and see how well the parameters come back."""

import time

import rlmaps as rl

SUBJECTS, TRIALS = 10_000, 200


def timed(doing, work):
    start = time.perf_counter()
    result = work()
    print(f"{doing} in {time.perf_counter() - start:.1f} s")
    return result


trials = timed(
    f"Simulated {SUBJECTS:,} data sets of {TRIALS} trials",
    lambda: rl.simulate("delta", "reversal", subjects=SUBJECTS, trials=TRIALS),
)
timed("Fitted them, compilation included,", lambda: rl.fit("delta", trials))
fits = timed("Fitted them again, compiled,", lambda: rl.fit("delta", trials, quiet=True)).table

truth = trials.groupby("subject").first().reset_index()
print(f"\n{'parameter':<20}{'rank correlation':>18}{'median error':>14}{'95% coverage':>14}")
for name in ("learning_rate", "inverse_temperature"):
    error = (fits[name] - truth[f"true_{name}"]).abs()
    correlation = fits[name].rank().corr(truth[f"true_{name}"].rank())
    coverage = ((error / fits[f"{name}_se"]).dropna() < 1.96).mean()
    print(f"{name:<20}{correlation:>18.2f}{error.median():>14.3f}{coverage:>14.1%}")
print(f"\n{(fits['flags'] != '').mean():.1%} of the fits are flagged, mostly for reaching a bound.")
