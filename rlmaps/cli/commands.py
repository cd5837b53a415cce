"""The commands: their arguments and options."""

import dataclasses

from rlmaps.cli import options as o

ARGUMENTS = {
    "MODEL": "a name or my_file.py:MyModel, with any parts and settings: 'delta+lapse(lapse=0.1)'",
    "DATA": "a table, or a folder of tables, BIDS or not",
    "TASK": "a name, a schedule table, or my_file.py:MyTask",
    "SOURCE": "a task; or data, for the subjects' own trials and fitted parameters",
    "FITS": "a table that `rlmaps fit` wrote",
    "FACTOR": "the column of groups, conditions or scores",
    "TRIALS": "a table with one row for each pattern, such as `latents` writes",
    "PATTERNS": "an .npz file of arrays by region, or images as in 'betas/{subject}.nii.gz'",
    "PAPER": "ballard2019, costa2023 or song2025",
}


@dataclasses.dataclass(frozen=True)
class Command:
    """A command calls the Python function of the same name. Dots mark an argument that repeats."""

    help: str
    arguments: tuple[str, ...]
    options: tuple[o.Option, ...] = ()


_FOR_SCHEDULES = tuple(
    x
    for x in o.READING
    if x.flag
    not in (
        "task",
        "unscored",
        "no-feedback",
        "offered",
        "covariates",
        "separate-learners",
        "deadline",
    )
)
_FOR_PAPER = o.FIGURES, o.TABLES
_FITTING = (*o.FITTING, *o.CONSTRAINTS, *o.RUNNING)
_FITTING_DATA = (*_FITTING, *o.READING)

COMMANDS = {
    "fit": Command(
        "find each subject's best parameters",
        ("MODEL", "DATA"),
        (o.OUT, o.ASKED_FIGURES, o.TABLES, o.EFFECTS, o.POPULATION, *_FITTING_DATA),
    ),
    "simulate": Command(
        "simulate subjects in a task",
        ("MODEL", "TASK"),
        (
            o.OUT,
            o.SUBJECTS,
            o.TRIALS,
            o.SET,
            o.PARAMETERS,
            *o.CONSTRAINTS,
            *o.RUNNING,
            *_FOR_SCHEDULES,
        ),
    ),
    "sweep": Command(
        "simulate a grid of parameters and settings, keeping a summary of each run",
        ("MODEL", "TASK"),
        (o.OUT, *o.SWEEPING, o.TRIALS, o.SET, *o.CONSTRAINTS, *o.RUNNING),
    ),
    "latents": Command(
        "put values, prediction errors and loglik beside each trial",
        ("MODEL", "DATA"),
        (o.OUT, o.PARAMETERS, *_FITTING_DATA),
    ),
    "sample": Command(
        "sample a hierarchical posterior",
        ("MODEL", "DATA"),
        (
            o.POSTERIOR,
            o.ASKED_FIGURES,
            o.TABLES,
            *o.SAMPLING,
            *o.CONSTRAINTS,
            *o.RUNNING,
            *o.READING,
        ),
    ),
    "compare": Command(
        "find which model explains the data best; or name saved fits or posteriors in place of "
        "DATA and MODEL",
        ("DATA", "MODEL..."),
        (o.OUT, *_FOR_PAPER, o.PER_SUBJECT, *o.COMPARING, *_FITTING_DATA),
    ),
    "discover": Command(
        "search combinations of learning rules, parts and ties for the one that explains most",
        ("DATA",),
        (o.FOLDER, *_FOR_PAPER, *o.DISCOVERING, *o.RUNNING, *o.READING),
    ),
    "recover": Command(
        "see whether known parameters and models come back from a fit",
        ("MODEL...", "SOURCE"),
        (
            o.FOLDER,
            *_FOR_PAPER,
            o.DATASETS,
            o.COHORT,
            o.TRIALS,
            o.SESSIONS,
            o.RELIABILITY,
            o.PARAMETERS,
            *o.ON_OWN_TRIALS,
            *_FITTING_DATA,
        ),
    ),
    "check": Command(
        "test whether models can have made the data, and show where they depart",
        ("MODEL...", "DATA"),
        (
            o.OUT,
            *_FOR_PAPER,
            o.SIMULATIONS,
            o.STATISTIC,
            o.PARAMETERS,
            *o.ON_OWN_TRIALS,
            *_FITTING_DATA,
        ),
    ),
    "groups": Command(
        "test fitted parameters against groups, conditions or a score",
        ("FITS", "FACTOR"),
        (o.OUT, *_FOR_PAPER, o.FACTOR_DATA, o.COVARIATES, o.ADJUST, o.TEST, *o.INTERVALS),
    ),
    "intervals": Command(
        "give profile-likelihood or bootstrap intervals",
        ("MODEL", "DATA"),
        (o.OUT, o.TABLES, o.KIND, *o.INTERVALS, o.SIMULATIONS, *o.ON_OWN_TRIALS, *_FITTING_DATA),
    ),
    "power": Command(
        "find the chance that a study detects an effect",
        ("MODEL", "TASK"),
        (o.OUT, *_FOR_PAPER, *o.PLANNING, o.TEST, o.SET, o.PARAMETERS, *_FITTING, *_FOR_SCHEDULES),
    ),
    "report": Command(
        "write fits, comparison, recovery and checks as one HTML file",
        ("DATA", "MODEL..."),
        (
            o.OUT,
            o.LINKED_FIGURES,
            o.DATASETS,
            o.SIMULATIONS,
            *o.COMPARING,
            *o.ON_OWN_TRIALS,
            *_FITTING_DATA,
        ),
    ),
    "regressors": Command(
        "write latents as regressors for imaging; further models give differences from the first",
        ("MODEL...", "DATA"),
        (o.FOLDER, *o.REGRESSORS, o.PARAMETERS, *_FITTING_DATA),
    ),
    "similarity": Command(
        "regress the similarity of trials' activity patterns on their stimuli and latents",
        ("TRIALS", "PATTERNS"),
        (o.FOLDER, *_FOR_PAPER, *o.SIMILARITY, o.RUNNING[0]),
    ),
    "reproduce": Command(
        "redo a paper's analyses",
        ("PAPER",),
        (o.FOLDER, *_FOR_PAPER, o.PAPER_DATA, o.RUNNING[0], *o.RUNNING[2:]),
    ),
    "models": Command("list the models, or describe one", ("MODEL",)),
    "tasks": Command("list the tasks, or describe one", ("TASK",)),
}
EVERY_OPTION = [option for command in COMMANDS.values() for option in command.options]
