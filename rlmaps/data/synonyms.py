"""Other names that a role's column goes by."""

from collections.abc import Sequence

# Matched without regard to case, spaces or punctuation.
SYNONYMS = {
    "subject": (
        *("subjID", "subject_id", "subj", "sub", "subno", "subject_nr", "subject_number"),
        *("participant", "participant_id", "animal", "mouse", "rat", "monkey"),
    ),
    "session": ("session_id", "session_number", "sess", "ses"),
    "run": ("run_id", "run_number"),
    "trial": ("trialNum", "trial_number", "trial_no", "trial_nr", "trial_index", "onset"),
    "stimulus": ("stim", "stimulus_id"),
    "choice": ("action",),
    "reward": ("outcome",),
    "rt": ("reaction_time", "response_time"),
    "available": (),
    "forced": (),
    "unchosen_reward": (),
}
# These count only where none of those above is there.
_LOOSER = {
    "subject": ("ratname", "mouse_id", "animal_id", "rat_id", "subject_name"),
    "choice": ("choices", "animal_response"),
    "reward": ("rewards", "outcomes"),
    "gain": ("gains", "wins"),
    "loss": ("losses",),
}


def synonyms_of(role: str, own: Sequence[str] = ()) -> list[Sequence[str]]:
    """In groups, of which the first that a table has counts."""
    return [(*SYNONYMS.get(role, ()), *own), _LOOSER.get(role, ())]


def names_for(role: str, own: Sequence[str] = ()) -> list[str]:
    return [role, *(name for names in synonyms_of(role, own) for name in names)]
