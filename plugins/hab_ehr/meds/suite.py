"""The suite `ehr-meds`: listing, building and scoring its tasks."""

import asyncio
import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated

from attrs import field, frozen
from attrs.validators import ge, le

import hab
from hab_ehr.draws import Draws
from hab_ehr.groups import group_of, subject_name
from hab_ehr.meds.grading import Graded, grade
from hab_ehr.meds.requirements import ANSWER_PATH, Requirements, draw_requirements

if TYPE_CHECKING:
    from hab_ehr.mimic import Mimic

_KEY_FILE = "answer_key.json"
_PACKAGES = ("flexible-schema==0.1.1", "meds==0.4.1", "numpy==2.5.5", "pandas==3.1.2", "pyarrow==27.0.0")
#: Up to two patients are left out, and up to four are not in `train`.
_MIN_PATIENTS = 7


@frozen(kw_only=True)
class Options:
    """The suite's options."""

    seed: Annotated[int, "Each seed gives other requirements."] = field(default=0, validator=[ge(0), le(1 << 62)])
    count: Annotated[int, "How many tasks to make."] = field(default=16, validator=[ge(1), le(10_000)])


@frozen
class _Recipe:
    """One task: its patients, and what it requires."""

    group: int
    subjects: list[str]
    required: Requirements
    seed: int

    @property
    def facts(self) -> hab.Json:
        return {
            "seed": self.seed,
            "n_patients": len(self.subjects),
            "n_rules": len(self.required.rules),
            "subject": subject_name(self.group),
        }


class EhrMeds(hab.Suite):
    """Convert a hospital's tables to the MEDS standard, under requirements that a seed varies."""

    name = "ehr-meds"
    options_class = Options
    licence = "The MIMIC-IV Clinical Database Demo 2.2 (Johnson et al., PhysioNet) is under the ODbL 1.0."
    comparable_by = ("gold_sha256",)
    item_name = "requirement"

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        return [hab.Listing(name, recipe.facts) for name, recipe in _recipes(_open(selection), selection).items()]

    def is_published(self, selection: hab.Selection) -> bool:
        return bool(selection.sources) and _open(selection).is_published

    def fetch(self, selection: hab.Selection, ids: Sequence[str]) -> None:
        _open(selection)

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        from hab_ehr.meds.conversion import convert
        from hab_ehr.meds.tables import GroupTables, read_tables

        mimic = _open(selection)
        recipes, source = _recipes(mimic, selection), read_tables(mimic)
        tables_of = functools.cache(lambda subjects: GroupTables(mimic, source, list(subjects)))
        for name in ids:
            recipe = recipes[name]
            tables, instruction = tables_of(tuple(recipe.subjects)), recipe.required.instruction()
            gold = convert(tables, recipe.required).dump()
            yield hab.Case(
                id=name,
                suite=self.name,
                instruction=instruction,
                answer_path=ANSWER_PATH,
                # The copy keeps the task whole under `--instruction`.
                inputs={**tables.files, "requirements.md": instruction.encode()},
                private={_KEY_FILE: gold},
                solution=gold,
                solution_script=(files("hab_ehr.meds") / "solution.py").read_text("utf-8"),
                metadata={
                    **mimic.facts,
                    **recipe.facts,
                    "gold_sha256": hashlib.sha256(gold).hexdigest(),
                    "eval_criterion": "a valid MEDS dataset with exactly the required events and metadata",
                    "gt_event": "The answer is wrong: the dataset is missing or invalid, or breaks a requirement.",
                },
                packages=_PACKAGES,
            )

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        graded = await asyncio.to_thread(_graded, task, submission)
        return hab.Score(float(not graded.findings), not graded.findings, graded.metrics)

    def graded_reward(self, task: hab.Task, submission: hab.Submission, score: hab.Score) -> float:
        """The events' F1, of which faults of form take up to half. So a valid but empty dataset earns nothing."""
        return float(score.metrics["events_f1"] * (1 + score.metrics["form"]) / 2)

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> Sequence[hab.Finding]:
        return _graded(task, submission).findings

    def answer_text(self, answer: bytes) -> str:
        return grade(answer).summary

    def reference(self, task: hab.Task) -> dict[str, str]:
        events = json.loads(task.private(_KEY_FILE))["events"]
        return {"Expected events": "\n".join(f"{rule}: {len(rows):,}" for rule, rows in events.items())}

    def is_public_item(self, item: str) -> bool:
        """An item is the name of a rule or of a file that the standard defines."""
        return True


def _graded(task: hab.Task, submission: hab.Submission) -> Graded:
    if submission.answer is None:
        return Graded.unusable(f"{ANSWER_PATH} is missing, too large, or not a regular file.", "no_submission")
    return grade(submission.answer, task.private(_KEY_FILE))


def _open(selection: hab.Selection) -> "Mimic":
    from hab_ehr.meds.tables import COLUMNS
    from hab_ehr.mimic import open_mimic

    return open_mimic(selection, list(COLUMNS))


def _recipes(mimic: "Mimic", selection: hab.Selection) -> dict[str, _Recipe]:
    """The tasks by id. A greater `count` only adds tasks."""
    from hab_ehr.meds.conversion import whole_number

    options, place = hab.configure(Options, selection.options, owner=EhrMeds.name), mimic.place("patients")
    columns = ["subject_id", "anchor_age"]
    rows = [
        {k: v.strip() for k, v in row.items()} for row in mimic.table("patients", columns).select(columns).to_pylist()
    ]
    subjects = Counter(whole_number(row, "subject_id", place) for row in rows)
    if repeated := [subject for subject, times in subjects.items() if times > 1]:
        raise hab.HabError(f"{place} has the patient {repeated[0]} twice.", "Remove one of the rows.")
    groups: dict[int, dict[str, int]] = {}
    for row in rows:
        groups.setdefault(group_of(row["subject_id"]), {})[row["subject_id"]] = whole_number(row, "anchor_age", place)
    if not (usable := sorted(group for group, ages in groups.items() if len(ages) >= _MIN_PATIENTS)):
        cause = f"{place} has too few patients: a task needs {_MIN_PATIENTS} in one of their groups."
        raise hab.HabError(cause, "Give the records of 50 patients or more.")
    recipes = {}
    for number in range(options.count):
        group = usable[(options.seed + number) % len(usable)]
        required = draw_requirements(Draws(EhrMeds.name, options.seed, number), list(groups[group].values()))
        recipes[f"ehr_meds_{options.seed}_{number}"] = _Recipe(group, sorted(groups[group]), required, options.seed)
    return recipes
