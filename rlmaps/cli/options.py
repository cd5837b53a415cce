"""Every option, once: its text on the command line or in a TOML file, and its Python keyword."""

import dataclasses
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rlmaps.errors import RlmapsError, unknown


def _range(text: str) -> tuple[float, float]:
    low, high = text.split(":")
    return float(low or "-inf"), float(high or "inf")


def _values(text: str) -> list[Any]:
    if text.count(":") != 2:
        return text.split(",")
    low, high, count = text.split(":")
    if not 2 <= int(count) <= 1_000_000:
        raise ValueError(count)
    step = (float(high) - float(low)) / (int(count) - 1)
    return [float(f"{float(low) + i * step:.12g}") for i in range(int(count))]


def _truth(text: str) -> bool:
    return ["false", "true"].index(text.lower()) == 1


@dataclasses.dataclass(frozen=True)
class Option:
    """`gather` says what repeats do: the `last` wins, or they make a `list`, a `grid` that commas
    separate too, a `dict` of NAME=VALUE pairs, or a dict of `lists`. With no `form` it is a switch.
    """

    flag: str
    keyword: str
    form: str
    help: str
    gather: str = "last"
    convert: Callable[[str], Any] = str

    def value(self, texts: list[str]) -> Any:
        try:
            if self.gather == "grid":
                return [self.convert(item) for text in texts for item in text.split(",")]
            if self.gather in ("last", "list"):
                values = [self.convert(text) for text in texts]
                return values if self.gather == "list" else values[-1]
            pairs = [text.split("=", 1) for text in texts]
            if self.gather == "dict":
                return {name: self.convert(value) for name, value in pairs}
            return {name: [v for n, v in pairs if n == name] for name, _ in pairs}
        except ValueError:
            raise RlmapsError(f"--{self.flag} takes {self.form}, not: {' '.join(texts)}") from None


READING = (
    Option("column", "columns", "ROLE=NAME", "the column that plays a role, or none", "dict"),
    Option("covariates", "covariates", "FILE", "a table of subjects, or their sessions, to join"),
    Option("by", "by", "COLUMN", "a separate fit for each session, or other such part", "list"),
    Option(
        "separate-learners",
        "separate_learners",
        "",
        "let --by split one history of learning",
        convert=_truth,
    ),
    Option("reset-at", "reset_at", "COLUMN", "where learning starts afresh, or none", "list"),
    Option("missing", "missing", "COLUMN=CODE", "a code for no value, or none", "lists"),
    Option("recode", "recode", "OLD=NEW", "relabel cells; COLUMN:OLD=NEW in one column", "dict"),
    Option("derive", "derive", "NAME=EXPR", "a new column, from an expression", "dict"),
    Option("offered", "offered", "A,B,...", "columns that name the items on offer, or none"),
    Option(
        "session-order",
        "session_order",
        "rows|labels|A,B,...",
        "the order in time of sessions and runs",
    ),
    Option(
        "actions",
        "actions",
        "A,B,...",
        "all actions, if some were never chosen",
        "last",
        lambda x: x.split(","),
    ),
    Option("where", "where", "EXPR", "the rows that are trials at all", "list"),
    Option("unscored", "unscored", "EXPR", "trials that teach but add no likelihood", "list"),
    Option(
        "no-feedback", "no_feedback", "EXPR", "trials that are scored but have no outcome", "list"
    ),
    Option("deadline", "deadline", "SECONDS", "a missed response was slower than this, or none"),
    Option("sheet", "sheet", "NAME", "a sheet, or a MATLAB variable or field, to read", "list"),
    Option(
        "file-names", "file_names", "PATTERN", "what files' names say: '{subject}_day{session}'"
    ),
    Option("task", "task", "NAME", "the task to read from a BIDS folder"),
)
CONSTRAINTS = (
    Option("fix", "fix", "P=VALUE", "hold a parameter at a value", "dict", float),
    Option("free", "free", "P", "free a parameter that the model fixes", "list"),
    Option("bound", "bounds", "P=LOW:HIGH", "the range of a parameter", "dict", _range),
    Option(
        "tie", "tie", "P=Q", "make a parameter equal another, or an expression of others", "dict"
    ),
    Option("formula", "formula", "'P ~ COLUMNS'", "let a parameter depend on columns", "list"),
)
CORRELATIONS = Option(
    "correlations", "correlations", "", "when pooling, correlate the parameters", convert=_truth
)
PRIOR = Option("prior", "priors", "P=DISTRIBUTION", "such as 'learning_rate=Beta(2,5)'", "dict")
FITTING = (
    Option(
        "method",
        "method",
        "mle|map|wls|em|nuts",
        "maximum likelihood (default) or a posteriori, least squares, empirical Bayes, or "
        "posterior means",
    ),
    Option("starts", "starts", "N", "searches run to the end for each subject", convert=int),
    PRIOR,
    CORRELATIONS,
)
EFFECTS = Option("effects", "effects", "FILE", "where to write the formulas' effects")
POPULATION = Option(
    "population", "population", "FILE", "for --method em, where to write the group's values"
)
POSTERIOR = Option("out", "out", "FILE", "the netCDF file for the posterior")
SAMPLING = (
    Option(
        "summary", "summary", "FILE", "where to write the summary; standard output without --out"
    ),
    EFFECTS,
    PRIOR,
    Option("pooling", "pooling", "partial|none|complete", "how subjects share parameters"),
    CORRELATIONS,
    Option("prior-only", "prior_only", "", "leave the likelihood out", convert=_truth),
    Option(
        "keep", "keep", "loglik|predictions|latents", "also compute these for each trial", "grid"
    ),
    Option("chains", "chains", "N", "4 by default", convert=int),
    Option("draws", "draws", "N", "for each chain; 1000 by default", convert=int),
    Option("warmup", "warmup", "N", "for each chain; 400 by default", convert=int),
    Option("target-accept", "target_accept", "SHARE", "0.8 by default", convert=float),
    Option(
        "retries", "retries", "N", "attempts to converge after the first; 3 by default", convert=int
    ),
)
SUBJECTS = Option("subjects", "subjects", "N", "number of subjects", convert=int)
TRIALS = Option("trials", "trials", "T", "number of trials for each", convert=int)
SET = Option("set", "settings", "NAME=VALUE", "a setting of the task", "dict")
PARAMETERS = Option("parameters", "parameters", "FILE", "fits, or a table of values, to use")
OUT = Option("out", "out", "FILE", "where to write the result; standard output by default")
FOLDER = Option("out", "out", "DIR", "the folder for all tables and figures")
FIGURES = Option("figures", "figures", "svg|pdf|png", "the format of figures; svg by default")
ASKED_FIGURES = Option("figures", "figures", "svg|pdf|png", "write figures beside --out")
TABLES = Option("tables", "tables", "tex|docx", "write rounded tables for a paper beside --out")
LINKED_FIGURES = Option("figures", "figures", "pdf|png", "a format to offer figures in besides svg")
RUNNING = (
    Option("seed", "seed", "N", "seed of the random numbers", convert=int),
    Option("threads", "threads", "N", "cores to use; all by default", convert=int),
    Option(
        "device", "device", "cpu|gpu|gpu:0,1", "where to compute; on all GPUs, if there are any"
    ),
    Option("scheduler", "client", "ADDRESS", "a Dask scheduler, whose workers take the chunks"),
    Option("engine", "engine", "auto|reference", "reference is plain JAX: slower, but debuggable"),
)
SWEEPING = (
    Option(
        "vary",
        "grid",
        "NAME=A,B,...",
        "values of a parameter or a setting, or LOW:HIGH:COUNT",
        "dict",
        _values,
    ),
    Option("runs", "runs", "N", "for each combination; 100 by default", convert=int),
    Option(
        "record",
        "record",
        "NAME",
        "a column or latent to average, or as in max:NAME; reward by default",
        "grid",
    ),
    Option("every", "every", "N", "a row for each so many trials", convert=int),
    Option("by", "by", "COLUMN", "a row for each value of a column, such as session"),
    Option("bins", "bins", "N", "a number above all values of --by; 128 by default", convert=int),
)
ON_OWN_TRIALS = (
    Option(
        "simulate-in",
        "simulate_in",
        "TASK|estimated",
        "where to simulate, if the table lacks what the other actions would have paid",
    ),
    SET,
)
_HOLD_OUT = Option(
    "hold-out", "hold_out", "EXPR", "trials that are scored, and never fitted", "list"
)
DISCOVERING = (
    _HOLD_OUT,
    Option("rule", "rules", "MODEL", "a further learning rule to try", "list"),
    Option("part", "parts", "PART", "a further part to try", "list"),
    Option("tie", "tie", "P=Q", "a further tie to try", "dict"),
    Option("only-named", "only_named", "", "try none of the usual ones", convert=_truth),
    Option("max-parameters", "max_parameters", "N", "for each subject; 12 by default", convert=int),
    Option("budget", "budget", "SECONDS", "when the search stops widening", convert=float),
)
COMPARING = (
    Option("evidence", "evidence", "ibic|aic|bic|laplace|cv", "what the verdict rests on"),
    _HOLD_OUT,
    Option(
        "ceiling", "ceiling", "", "add chance, a network, and the share explained", convert=_truth
    ),
    Option("cross-validate", "cross_validate", "sessions|subjects", "what to hold out"),
    Option(
        "model", "model", "FILE.py:NAME", "your own model, for a posterior that it made", "list"
    ),
    Option("folds", "folds", "N", "folds of the cross-validation", convert=int),
)
PER_SUBJECT = Option("per-subject", "per_subject", "FILE", "where to write each subject's evidence")
DATASETS = Option("datasets", "datasets", "N", "data sets to simulate from each model", convert=int)
COHORT = Option(
    "subjects", "subjects", "N", "data sets in each study, for --method nuts", convert=int
)
SIMULATIONS = Option(
    "simulations", "simulations", "N", "simulations of the experiment", convert=int
)
STATISTIC = Option("statistic", "statistics", "FILE.py:NAME", "a statistic of your own", "list")
TEST = Option("test", "test", "pooled|trimmed|t|rank", "the test; pooled if there are trials")
INTERVALS = (
    Option("only", "only", "P", "only these parameters", "list"),
    Option("level", "level", "SHARE", "the level of intervals; 0.95 by default", convert=float),
)
KIND = Option("kind", "kind", "profile|bootstrap", "the kind of interval; profile by default")
SESSIONS = Option(
    "sessions", "sessions", "N", "sessions for each subject and condition", convert=int
)
RELIABILITY = Option(
    "reliability",
    "reliability",
    "SHARE",
    "of true values across sessions or conditions; 0.7 by default",
    convert=float,
)
ADJUST = Option("adjust", "adjust", "COLUMN", "a covariate to adjust for", "grid")
PLANNING = (
    Option("effect", "effect", "P=SIZE", "the difference between groups", "dict", float),
    Option("subjects", "subjects", "N,N,...", "subjects in each group", "grid", int),
    Option("trials", "trials", "T,T,...", "trials in each session", "grid", int),
    SESSIONS,
    Option("design", "design", "between|within", "two groups, or two conditions for everyone"),
    RELIABILITY,
    Option("studies", "studies", "N", "studies to simulate; 200 by default", convert=int),
    Option("alpha", "alpha", "P", "the level of the test; 0.05 by default", convert=float),
)
REGRESSORS = (
    Option("latent", "latents", "NAME", "a latent to use; prediction_error by default", "grid"),
    Option("at", "at", "subject|group", "each subject's own parameters, or their median"),
    Option("onset", "onset", "COLUMN", "the column of onsets in seconds; onset by default"),
    Option(
        "duration",
        "duration",
        "SECONDS",
        "of each event; by default its column, or 0",
        convert=float,
    ),
    Option(
        "centre", "centre", "true|false", "centre within each run; true by default", convert=_truth
    ),
    Option("tr", "tr", "SECONDS", "the repetition time, for design matrices", convert=float),
    Option("scans", "scans", "N", "volumes in each run, for design matrices", convert=int),
)
SIMILARITY = (
    Option("mask", "masks", "REGION=FILE", "a NIfTI mask; its path may hold {subject}", "dict"),
    Option(
        "residuals", "residuals", "PATH", "residuals, in the form of PATTERNS, for prewhitening"
    ),
    Option("signal", "signals", "COLUMN", "a column whose similarity is a regressor", "grid"),
    Option("column", "columns", "ROLE=NAME", "the column that plays a role, or none", "dict"),
    Option("scheme", "scheme", "signs|entries", "what is permuted; subjects' signs by default"),
    Option("permutations", "permutations", "N", "10,000 by default", convert=int),
    Option("epoch", "epoch", "", "add the first signal's change over a run", convert=_truth),
    Option("mixed", "mixed", "", "add the mixed-model version", convert=_truth),
)
FACTOR_DATA = Option("data", "data", "FILE", "the trials, or a table of subjects with the factor")
COVARIATES = next(x for x in READING if x.flag == "covariates")
PAPER_DATA = Option("data", "data", "PATH", "real data; without them, subjects are simulated")


def read_config(path: Path, known: Iterable[Option]) -> dict[str, list[str]]:
    """A TOML file's options by flag, as the texts that the command line would have had."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RlmapsError(f"Cannot read the options in {path}: {error}") from error
    flags = {name: o.flag for o in known for name in (o.keyword, o.flag)} | {"quiet": "quiet"}
    for key in content.keys() - flags.keys():
        raise unknown(f"option in {path}:", key, dict.fromkeys(flags.values()))
    return {flags[key]: _texts(flags[key], value) for key, value in content.items()}


def _texts(flag: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={text}" for name, item in value.items() for text in _texts(flag, item)]
    if not isinstance(value, list):
        return [str(value)]
    is_range = flag == "bound" and not any(isinstance(item, str) for item in value)
    joiner = ":" if is_range else "," if flag in ("actions", "offered", "session-order") else None
    if flag in ("set", "vary") and not any("=" in str(item) for item in value):
        joiner = ","
    return [joiner.join(map(str, value))] if joiner else [str(item) for item in value]
