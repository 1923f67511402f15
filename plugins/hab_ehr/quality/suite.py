"""The suite `ehr-quality`: listing, building and scoring its tasks."""

import functools
import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated, Any, Literal

from attrs import field, frozen
from attrs.validators import ge, le

import hab
from hab_ehr.groups import group_of, subject_name
from hab_ehr.quality.task import verify

if TYPE_CHECKING:
    from hab_ehr.mimic import Mimic
    from hab_ehr.quality.writing import Written

ANSWER_PATH = "/workspace/submission/wrong_rows.txt"
_TABLES = (*verify.PREFIXES, "d_labitems", "d_items", "d_icd_diagnoses")
_FAMILIES = ("impossible", "conflicts", "demographics", "combined")
_DIFFICULTIES = ("easy", "medium", "hard")
_PACKAGES = ("numpy==2.5.5", "pandas==3.1.2")
#: With fewer, an agent could guess which patients are wrong.
_MIN_PATIENTS = 6
#: In the graded reward, a false alarm takes back this share of a found error. One in `patients` takes back a whole one.
_FALSE_ALARM_COST = 0.25


@frozen(kw_only=True)
class Options:
    """The suite's options."""

    seed: Annotated[int, "Each seed plants other errors."] = field(default=0, validator=[ge(0), le(1 << 62)])
    count: Annotated[int, "How many sets of tables to make. Each gives two tasks: kinds named, and unnamed."] = field(
        default=8, validator=[ge(1), le(10_000)]
    )
    family: Annotated[
        Literal["each", "impossible", "conflicts", "demographics", "combined"],
        "Which errors. `each` takes them in turn.",
    ] = "each"
    difficulty: Annotated[Literal["easy", "medium", "hard"], "Harder tasks have more errors, and smaller ones."] = (
        "medium"
    )


@frozen
class _Tables:
    """One set of tables with errors, which two tasks share."""

    number: int
    family: str
    group: int
    n_patients: int


class EhrQuality(hab.Suite):
    """List the rows of a hospital's tables in which errors were planted."""

    name = "ehr-quality"
    options_class = Options
    licence = "Data: the MIMIC-IV demo (Johnson et al., PhysioNet), ODbL 1.0; other data, its own terms."
    report_by = ("family", "kinds", "difficulty")
    comparable_by = ("gold_sha256",)
    item_name = "row_id"
    verdict_keys = ("padded",)
    columns = (
        hab.Column(
            kind="count",
            key="padded",
            field="n_padded",
            title="padded",
            note="{n} answer{s} with more false alarms than the task has errors, of which {passed} passed.",
        ),
    )

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        options = _options(selection)
        return [hab.Listing(name, _facts(*task, options)) for name, task in _catalog(_open(selection), options).items()]

    def is_published(self, selection: hab.Selection) -> bool:
        return bool(selection.sources) and _open(selection).is_published

    def fetch(self, selection: hab.Selection, ids: Sequence[str]) -> None:
        _open(selection)

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        from hab_ehr.draws import Draws
        from hab_ehr.quality.draft import Cohort, Draft
        from hab_ehr.quality.kinds import plant_errors
        from hab_ehr.quality.tables import read_table
        from hab_ehr.quality.writing import write

        mimic, options = _open(selection), _options(selection)
        catalog, source = _catalog(mimic, options), {name: read_table(mimic, name) for name in _TABLES}
        cohort_of = functools.cache(lambda group: Cohort(source, group))

        @functools.lru_cache(maxsize=1)
        def written(tables: _Tables) -> "Written":
            cohort = cohort_of(tables.group)
            draws = Draws(cohort.fingerprint, options.seed, options.difficulty, tables.number)
            draft = Draft(cohort, draws, _DIFFICULTIES.index(options.difficulty))
            if not (errors := plant_errors(draft, tables.family)):
                cause = f"The patients of group {tables.group} have no row that suits the {tables.family} errors."
                raise hab.HabError(cause, "Give tables with each patient's whole record, or leave out that task.")
            return write(draft, errors)

        for name in ids:
            tables, kinds = catalog[name]
            yield self._case(name, written(tables), {**mimic.facts, **_facts(tables, kinds, options)})

    def _case(self, name: str, written: "Written", facts: hab.Json) -> hab.Case:
        gold, errors = written.gold_file, written.errors
        return hab.Case(
            id=name,
            suite=self.name,
            instruction=_instruction(facts),
            answer_path=ANSWER_PATH,
            inputs=written.files,
            private={verify.GOLD_FILE: gold, "verify.py": _shipped("verify.py").encode()},
            solution="".join(f"{error['accepted'][0]}\n" for error in errors).encode(),
            verifier="verify.py",
            metadata={
                **facts,
                "n_errors": len(errors),
                "gold_sha256": hashlib.sha256(gold).hexdigest(),
                "eval_criterion": (
                    f"every error found, with at most {verify.MAX_FALSE_ALARMS} false alarms, "
                    f"of which at most {verify.MAX_FALSE_PATIENTS} is in the table patients"
                ),
            },
            packages=_PACKAGES,
        )

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        metrics = verify.measure(submission.answer, _gold(task))
        labels = {"padded": metrics["n_false_alarms"] > metrics["n_errors"]}
        return hab.Score(float(metrics["passed"]), bool(metrics["passed"]), metrics, labels)

    def graded_reward(self, task: hab.Task, submission: hab.Submission, score: hab.Score) -> float:
        """The share of errors found, less a cost for each false alarm, and never below 0."""
        n_found, n_false, n_patients, n_errors = (
            float(score.metrics[key]) for key in ("n_found", "n_false_alarms", "n_false_patients", "n_errors")
        )
        return max(0.0, n_found - _FALSE_ALARM_COST * (n_false - n_patients) - n_patients) / n_errors

    def reference(self, task: hab.Task) -> dict[str, str]:
        lines = (f"{' or '.join(each['accepted'])} ({each['kind']}): {each['proof']}" for each in _gold(task)["errors"])
        return {"Planted errors": "\n".join(lines)}

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
        from hab_ehr.quality.causes import explain

        return explain(task, _gold(task), submission, trajectory)

    def public_answer(self, task: hab.Task, answer: bytes) -> str:
        return "\n".join(verify.listed_rows(answer))

    def is_public_item(self, item: str) -> bool:
        return bool(verify.ROW_ID.fullmatch(item))


def _options(selection: hab.Selection) -> Options:
    return hab.configure(Options, selection.options, owner=EhrQuality.name)


def _open(selection: hab.Selection) -> "Mimic":
    from hab_ehr.mimic import open_mimic

    return open_mimic(selection, _TABLES)


def _catalog(mimic: "Mimic", options: Options) -> dict[str, tuple[_Tables, str]]:
    """Each task's tables, and whether its kinds are named. A greater `count` only adds tasks."""
    patients = mimic.table("patients", ["subject_id"])["subject_id"].to_pylist()
    if repeated := [each for each, times in Counter(patients).items() if times > 1]:
        raise hab.HabError(f"{mimic.place('patients')} has the patient {repeated[0]} twice.", "Remove one of the rows.")
    sizes = Counter(map(group_of, patients))
    if not (groups := sorted(group for group, size in sizes.items() if size >= _MIN_PATIENTS)):
        cause = f"{mimic.place('patients')} has too few patients: a task needs {_MIN_PATIENTS} in one of their groups."
        raise hab.HabError(cause, "Give the records of 50 patients or more.")
    tasks, prefix = {}, "ehr_quality" + ("_sample" if mimic.is_sample else "" if mimic.is_published else "_own")
    start, step = (0, 1) if options.family == "each" else (_FAMILIES.index(options.family), len(_FAMILIES))
    for number in range(start, start + step * options.count, step):
        # The groups shift by one in each round, so that every group meets every family.
        rounds, at = divmod(number, math.lcm(len(groups), len(_FAMILIES)))
        group = groups[(at + rounds + options.seed) % len(groups)]
        tables = _Tables(number, _FAMILIES[number % len(_FAMILIES)], group, sizes[group])
        for kinds in ("named", "unnamed"):
            tasks[f"{prefix}_{options.difficulty}_seed{options.seed}_{number}_{kinds}"] = tables, kinds
    return tasks


def _facts(tables: _Tables, kinds: str, options: Options) -> hab.Json:
    return {
        "family": tables.family,
        "kinds": kinds,
        "difficulty": options.difficulty,
        "seed": options.seed,
        "n_patients": tables.n_patients,
        "subject": subject_name(tables.group),
    }


def _instruction(facts: hab.Json) -> str:
    from hab_ehr.quality.kinds import kinds_of

    kinds = "You are not told their kinds or their number."
    if facts["kinds"] == "named":
        listed = "\n".join(f"- {kind.description}" for kind in kinds_of(facts["family"]))
        kinds = f"They are of these kinds, each of\nwhich may occur several times or not at all:\n\n{listed}"
    return _shipped("instruction.md").format(
        n_patients=facts["n_patients"],
        kinds=kinds,
        answer_path=ANSWER_PATH,
        max_false_alarms=verify.MAX_FALSE_ALARMS,
        max_false_patients=verify.MAX_FALSE_PATIENTS,
    )


def _gold(task: hab.Task) -> dict[str, Any]:
    gold: dict[str, Any] = json.loads(task.private(verify.GOLD_FILE))
    return gold


def _shipped(name: str) -> str:
    return (files("hab_ehr.quality.task") / name).read_text("utf-8")
