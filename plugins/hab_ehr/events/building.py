"""Building a task: its patients, what is known of them at the time, and its pass mark."""

import hashlib
import itertools
import json
from contextlib import suppress

import numpy as np
from attrs import evolve

import hab
from hab.files.downloads import cache_folder, write_cached
from hab_automd.binary_tasks import events_description
from hab_automd.packages import Package, as_csv
from hab_automd.physionet2012 import Events, Flags, Integers, Stays
from hab_automd.prediction import prediction_case, shipped, subject
from hab_automd.task.binary import auroc
from hab_automd.task.verify import AnswerKey
from hab_ehr.draws import Draws
from hab_ehr.events import baseline
from hab_ehr.events.cohorts import cohort
from hab_ehr.events.outcomes import OUTCOMES
from hab_ehr.events.recipes import SUITE, Options, Recipe
from hab_ehr.events.task.verify import MARK_FILE, chance_limit

#: Half of them are for training.
_MAX_STAYS = 8000
_MIN_OF_EACH_LABEL = 10
_COLUMNS = ("record_id", "PredictedProbability")


def build(recipe: Recipe, stays: Stays, facts: hab.Json, options: Options) -> hab.Case:
    outcome = OUTCOMES[recipe.outcome]
    at_risk, labels = cohort(stays, recipe.outcome, recipe.hour)
    eligible = np.flatnonzero(at_risk & np.isin(stays.sets, list(recipe.sets))).tolist()
    # The split, the ids and the order of the rows all follow from this draw, which knows no label and no later event.
    chosen = np.array(list(itertools.islice(Draws(recipe.id).shuffled(eligible), _MAX_STAYS)), np.int64)
    n_train, labels = len(chosen) // 2, labels[chosen]
    _check_labels(recipe, labels[:n_train], labels[n_train:])
    ids = [f"p{number:04d}" for number in range(len(chosen))]
    events = _known_events(stays, chosen, recipe.hour)

    blanks = {"hour": recipe.hour, "outcome": outcome, "n_train": n_train, "n_test": len(chosen) - n_train}
    public = {
        "description.md": _text("description.md", events=events_description(), **blanks).encode(),
        "train_series.csv": events.take(events.stay < n_train).as_csv(ids),
        "train_labels.csv": as_csv(["record_id", "label"], zip(ids, map(int, labels[:n_train]), strict=False)),
        "test_features.csv": events.take(events.stay >= n_train).as_csv(ids),
        "sample_submission.csv": as_csv(_COLUMNS, ([name, "0.5"] for name in ids[n_train:])),
    }
    key = AnswerKey(_COLUMNS, [(name,) for name in ids[n_train:]], labels[n_train:].tolist())
    digest = hashlib.sha256()
    for data in (*public.values(), key.dump()):
        digest.update(data)
    # On a small test set the baseline may do no better than luck can.
    mark = max(_baseline_auroc(digest.hexdigest(), events, labels, n_train), chance_limit(key.events))
    metadata = {
        **facts,
        **recipe.facts,
        "n_test": len(key.keys),
        "pass_mark": mark,
        "data_sha256": digest.hexdigest(),
        "eval_criterion": "AUROC at least that of counts with gradient boosting",
        # automd's task has all three sets.
        "overlaps_subject": subject("physionet2012"),
    }
    case = prediction_case(recipe.id, SUITE, Package(public, key, metadata), options)
    verifier = {
        "verify.py": shipped("verify.py", "hab_ehr.events.task"),
        "hab_tasks/automd/verify.py": shipped("verify.py"),
        MARK_FILE: json.dumps(mark).encode(),
    }
    instruction = f"{case.instruction}\n{_text('instruction.md', **blanks)}"
    return evolve(case, instruction=instruction, private={**case.private, **verifier})


def _known_events(stays: Stays, chosen: Integers, hour: int) -> Events:
    """The chosen stays' events up to the hour, by stay, time and name. Stays are numbered as they were chosen."""
    number = np.full(len(stays.ids), -1)
    number[chosen] = np.arange(len(chosen))
    events = stays.events
    # Set C has some measurements with no name.
    events = events.take((events.minutes <= hour * 60) & (number[events.stay] >= 0) & ~events.of(""))
    events = evolve(events, stay=number[events.stay])
    rank = np.argsort(np.argsort(np.array(events.parameters)))
    position = (events.stay * (hour * 60 + 1) + events.minutes) * len(rank) + rank[events.code]
    return events.take(np.argsort(position, kind="stable"))


def _baseline_auroc(data_sha256: str, events: Events, labels: Flags, n_train: int) -> float:
    """It is computed once for each task's data and each version of the baseline's code."""
    code = shipped("baseline.py", "hab_ehr.events").decode()
    path = cache_folder("pass-marks", SUITE, data_sha256, code) / f"{data_sha256}.txt"
    with suppress(OSError, ValueError):
        return float.fromhex(path.read_text("ascii"))
    reached = auroc(labels[n_train:].tolist(), baseline.predict(events, labels[:n_train], len(labels)).tolist())
    with suppress(hab.Fault):  # A read-only cache only costs time.
        write_cached(path, reached.hex().encode())
    return reached


def _check_labels(recipe: Recipe, *sides: Flags) -> None:
    if min(min(side.sum(), (~side).sum()) for side in sides) < _MIN_OF_EACH_LABEL:
        raise hab.HabError(
            f"{recipe.id} would have fewer than {_MIN_OF_EACH_LABEL} patients with or without {recipe.outcome} "
            "in training or in test.",
            "Give more stays, or choose others with --suite-option outcomes=NAME.",
        )


def _text(name: str, **blanks: object) -> str:
    return shipped(name, "hab_ehr.events.task").decode().format(**blanks)
