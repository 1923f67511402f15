"""The format of a folder of results, and reading one. docs/reference/results.md describes it to users.

Its ledger is a run's, so reports read it as they read a run. `hab-results.json` says what that ledger must hold.
"""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen

import hab
from hab.files import load_json, read_text
from hab.files.json_files import stream_json_objects
from hab.record.ledger import RESULTS
from hab.record.upgrade import check_format
from hab.terminal import count
from hab.where import Where

FORMAT = 1
ANSWERS, CARD = "answers.jsonl", "README.md"
RESTORE = "Get the folder again from whoever published it."
#: In a published `--where`, it stands for values that may be a name, a path or a prompt.
WITHHELD = ("(withheld)",)
#: The keys of an export's `--where` that choose variants. Its other keys choose tasks.
VARIANT_KEYS = ("variant", "harness", "model", "instruction", "options", "option_names")
_MAX_SLOTS = 2_000_000


class Slot(NamedTuple):
    """A place for one scored attempt. `variant` counts from 0 in its plan's `variants`."""

    variant: int
    task: str
    repeat: int


@frozen
class TaskHashes:
    """A task's hash, and those of two of its parts. The rest is its name and metadata."""

    sha256: str
    #: The instruction, the data and the answer key, which outlast a new name for the source or a new release of hab.
    content_sha256: str
    #: hab's scripts and Dockerfiles. `hab verify` scores with its own.
    scripts_sha256: str

    @classmethod
    def of(cls, task: hab.Task, sha256: str) -> "TaskHashes":
        if task.in_place:  # None of its files is hab's.
            return cls(sha256, sha256, "")
        content, scripts = hashlib.sha256(), hashlib.sha256()
        for name in sorted(set(task.file_names()) - {"task.toml", ".hab-files"}):
            digest = scripts if name.endswith((".py", ".sh", "/Dockerfile")) else content
            with (task.path / name).open("rb") as file:
                digest.update(f"{name}\0{hashlib.file_digest(file, 'sha256').hexdigest()}\n".encode(errors="replace"))
        return cls(sha256, content.hexdigest(), scripts.hexdigest())


@frozen(kw_only=True)
class Origin:
    """How a run's tasks were chosen. None stands for a value that is not published, such as a path."""

    #: False if the run was given built tasks, or stored no plan.
    is_known: bool = True
    sources: tuple[str | None, ...] = ()
    has_index: bool = False
    suite_options: Mapping[str, str | None] = field(factory=dict)
    #: The run's `--where` with its `--task`, and its `--limit`.
    where: Where = Where()
    limit: int | None = None

    def choice_note(self) -> str:
        """What made the run's tasks other than the source's usual ones, or else an empty text."""
        parts = [str(self.where), f"the first {count(self.limit, 'task')}" if self.limit else ""]
        options = [f"{key}={WITHHELD[0] if value is None else value}" for key, value in self.suite_options.items()]
        chosen = f"The run chose {', and of those '.join(filter(None, parts))}." * any(parts)
        return f"{chosen} The suite's options were {', '.join(options)}.".lstrip() if options else chosen


@frozen(kw_only=True)
class RunPlan:
    """What one run, or the shards of one, set out to do: every variant on every task, `repeats` times."""

    run_ids: tuple[str, ...]
    origin: Origin
    variants: tuple[hab.Variant, ...]
    tasks: Mapping[str, TaskHashes]
    repeats: int
    sampling: str = "fixed"
    #: It was to have every task that the run and the export chose, so `hab verify` can look for the others.
    has_all_chosen: bool = False
    #: The slots that have no attempt.
    not_run: tuple[Slot, ...] = ()
    #: The run had work left that no slot shows: a quota to meet, or tasks to build.
    is_cut_short: bool = False
    #: The run stored no plan, so this one is made from its attempts.
    is_inferred: bool = False
    is_rescored: bool = False

    @property
    def n_slots(self) -> int:
        return len(self.variants) * len(self.tasks) * self.repeats

    def slots(self) -> Iterator[Slot]:
        return itertools.starmap(Slot, itertools.product(range(len(self.variants)), self.tasks, range(self.repeats)))


@frozen(kw_only=True)
class Header:
    """The contents of `hab-results.json`."""

    format: int = FORMAT
    hab_version: str
    suite: str
    #: The `--where` of the export, and how many of the runs' variants, tasks and branches it left out.
    where: Where = Where()
    left_out: Mapping[str, int] = field(factory=dict)
    plans: tuple[RunPlan, ...]
    #: The rows of `hab report --json`, without their notes.
    figures: tuple[hab.Json, ...] = ()

    @property
    def has_untried(self) -> bool:
        """Whether the runs were to make attempts that have no line."""
        return any(plan.is_cut_short or (plan.not_run and plan.sampling == "fixed") for plan in self.plans)

    def selection_note(self) -> str:
        """What the export chose from its runs, or "" if it has all their fresh attempts."""
        if not self.where:
            return ""
        left_out = [count(n, noun) for noun in ("variant", "task") if (n := self.left_out.get(f"{noun}s"))]
        return f"The export chose {self.where}, which left out {' and '.join(left_out) or 'nothing'} of the run."

    def unfinished_note(self, attempts: Sequence[hab.Attempt]) -> str:
        """A sentence if the runs had not finished, or else ""."""
        fixed = [plan for plan in self.plans if plan.sampling == "fixed"]
        run_ids = {run_id for plan in fixed for run_id in plan.run_ids}
        n_ended = sum(a.run_id in run_ids and (a.status == "scored" or a.closes_slot) for a in attempts)
        if (n_left := sum(plan.n_slots for plan in fixed) - n_ended) > 0:
            return f"The run was unfinished, with {count(n_left, 'planned attempt')} still to make or to retry."
        return "The run was unfinished." if self.has_untried else ""


@frozen
class _Answer:
    """A line of `answers.jsonl`."""

    attempt_id: str
    answer: str


def is_results(run: hab.Run) -> bool:
    return (run.path / RESULTS).exists()


def read_header(run: hab.Run) -> Header:
    path = run.file(RESULTS)
    try:
        stored = json.loads(read_text(path))
        check_format(stored, path, FORMAT)
        header = load_json(stored, Header)
    except (ValueError, AttributeError, RecursionError) as error:
        raise hab.HabError(f"{path} is damaged ({error}).", RESTORE) from error
    if not header.plans or not all(isinstance(plan.repeats, int) and plan.n_slots > 0 for plan in header.plans):
        raise hab.HabError(f"{path} is damaged: it plans no attempt.", RESTORE)
    if sum(plan.n_slots for plan in header.plans) > _MAX_SLOTS:
        raise hab.HabError(f"{path} plans over the limit of {_MAX_SLOTS:,} attempts.", "Export fewer at a time.")
    return header


def read_answers(run: hab.Run) -> Iterator[tuple[str, str]]:
    """Each published answer, after its attempt's id."""
    with (path := run.file(ANSWERS)).open("rb") as file:
        for number, line in stream_json_objects(file, path, RESTORE):
            try:
                found = load_json(line, _Answer)
            except ValueError as error:
                raise hab.HabError(f"{path}, line {number}: not an answer ({error}).", RESTORE) from error
            yield found.attempt_id, found.answer
