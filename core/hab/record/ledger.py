"""The run record: the folder from which every trace, report and dataset is derived."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import attrs
from attrs import field, frozen

from hab.conversation import Json, Usage
from hab.endings import Handling, fault_handling
from hab.errors import HabError
from hab.files import append_json, is_torn, load_json, read_log
from hab.record import upgrade
from hab.record.lineage import Injection, Lineage
from hab.record.trajectory import Trajectory
from hab.record.variants import Variant
from hab.redaction import allow_task_data
from hab.suites import Exchange, Submission
from hab.tasks import Task
from hab.terminal import say
from hab.where import Where

if TYPE_CHECKING:
    from hab.record.tables import RunTable
    from hab.record.timeline import Timeline

#: Folders of a run that are runs too: copies of its attempts' parents, and the rollouts of `hab locate`.
PARENTS, ROLLOUTS = "parents", "rollouts"
#: Two more: the rollouts that tested `hab inject`'s slips, and a rescored run's plan and tasks.
SLIP_TESTS, SETUP = "slip-tests", "setup"
#: The file that marks a folder of published results. It has a ledger, but no trajectory or task.
RESULTS = "hab-results.json"


@frozen
class Failure:
    """Why an attempt has no verdict."""

    kind: str = field(converter=str)
    message: str

    @property
    def handling(self) -> Handling:
        return fault_handling(self.kind)


@frozen(kw_only=True)
class Attempt:
    """One line of `attempts.jsonl`. Paths are relative to the run; docs/reference/record.md describes each field."""

    attempt_id: str
    trace_id: str
    run_id: str | None = None
    suite: str
    task_id: str
    task_sha256: str
    instruction_sha256: str | None = None
    repeat: int
    started_at: str
    finished_at: str
    agent: Variant
    #: None for a fresh attempt. Only those count in a pass rate, since the others replay a parent's steps.
    lineage: Lineage | None = None
    status: Literal["scored", "error", "cancelled"]
    passed: bool | None = None
    reward: float | None = None
    metrics: Json = field(factory=dict)
    stop_reason: str | None = None
    error: Failure | None = None
    closes_slot: bool = False
    usage: Usage = Usage()
    judge_usage: Usage = Usage()
    trajectory: str | None = None
    answer: str | None = None
    answer_sha256: str | None = None
    exchanges: str | None = None
    exchanges_sha256: str | None = None
    journal: str | None = None
    #: See seal.py.
    record_sha256: str | None = None
    regrades: str | None = None
    rescored_from: str | None = None
    #: For traces and filters. Its keys about the variant and the lineage are derived from those fields.
    metadata: Json = field(factory=dict)

    @property
    def harness(self) -> str:
        return self.agent.harness

    @property
    def model(self) -> str | None:
        return self.agent.model

    @property
    def variant(self) -> str | None:
        """The name of `agent` in its run."""
        return self.agent.name or None

    @property
    def is_replay(self) -> bool:
        return self.lineage is not None and self.lineage.kind == "replay"

    @property
    def failed_by(self) -> Injection | None:
        """The planted slip, if the attempt failed and the slip is to blame."""
        injection = self.lineage.injection if self.lineage and self.passed is False else None
        return None if injection is None or injection.is_excused else injection

    def to_json(self) -> dict[str, Any]:
        line = attrs.asdict(self)
        del line["agent"]["suffix"]
        return {"format": upgrade.FORMAT, "harness": self.harness, "model": self.model, "variant": self.variant, **line}

    @classmethod
    def from_json(cls, line: Json) -> Self:
        return load_json(line, cls)


@frozen
class Run:
    """A run's folder. It can be read while it is being written."""

    path: Path = field(converter=Path)

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, results: bool = False) -> Self:
        """With `results`, it may also be a folder that `hab export --format results` wrote."""
        ledger = Path(path, "attempts.jsonl")
        if not results and Path(path, RESULTS).exists():
            raise HabError(
                f"{path} holds published results, without the trajectories and tasks that this needs.",
                "Give the run itself. `hab report`, `hab compare`, `hab view` and `hab verify` read such a folder.",
            )
        if not ledger.is_file():
            raise HabError(f"{path} is not a run: it has no attempts.jsonl.", "Give a folder that `hab run` wrote.")
        if is_torn(ledger):
            say(f"Warning: the last line of {ledger} is cut short, and is left out. `hab resume` restores it.")
        return cls(ledger.parent)

    def attempts(self, where: Json | None = None, *, test_fraction: float | None = None) -> Iterator[Attempt]:
        """Every finished attempt that matches `where`, failed and retried ones included, oldest first."""
        if wanted := Where.of(where, test_fraction):
            from hab.record.query import choose_lines

            return iter(choose_lines([self], wanted).get(self, ()))
        return self._lines()

    def _lines(self) -> Iterator[Attempt]:
        from pydantic_core import from_json  # It interns the keys that every line repeats, which halves the time.

        ledger, upgrader = self.path / "attempts.jsonl", upgrade.RunUpgrade(self.path)
        for number, line in enumerate(read_log(ledger, loads=from_json), 1):
            try:
                yield load_json(line, Attempt, upgrade=upgrader.attempt)
            except ValueError as error:
                cause = f"{ledger}: entry {number} is not a valid attempt record ({error})."
                raise HabError(cause, "Restore it.") from error

    def related(self) -> list["Run"]:
        """The runs inside this one: its attempts' parents, and their rollouts."""
        folders = (self.path / name for name in (PARENTS, ROLLOUTS))
        return [Run(folder) for folder in folders if (folder / "attempts.jsonl").is_file()]

    def append(self, attempt: Attempt) -> None:
        """Add a line. Only the process that holds the run may."""
        append_json(self.path / "attempts.jsonl", attempt.to_json(), sync=True)

    def task(self, task_id: str) -> Task:
        """The run's own copy of a task, or its stored description of a task that ran in place."""
        folder, note = self.path / "tasks" / task_id, self.path / "tasks" / f"{task_id}.json"
        if folder.name != task_id or task_id.startswith("."):
            raise HabError(
                f"{self.path} names the task {task_id!r}, which is not a folder inside it.", "Restore the run."
            )
        if not note.is_file():
            for path in (folder / "task.toml", *folder.rglob("*")) if folder.is_dir() else ():
                if path.name == "task.toml" or path.is_symlink():
                    self.file(str(path.relative_to(self.path)))
            self._allow_data(task_id)
            return Task.load(folder)
        try:
            task = load_json(note.read_bytes(), Task)
            return attrs.evolve(task, in_place=True, metadata=upgrade.task_metadata(task.metadata))
        except ValueError as error:
            raise HabError(f"{note} is damaged ({error}).", "Restore it.") from error

    def trajectory(self, attempt: Attempt) -> Trajectory | None:
        if attempt.trajectory is None:
            return None
        path = self.file(attempt.trajectory)
        self._allow_data(attempt.task_id)
        try:
            return Trajectory.from_atif(json.loads(path.read_text("utf-8-sig")), path.parent)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise HabError(f"{path} is not an ATIF trajectory ({error!r}).", "Restore it.") from error

    def submission(self, attempt: Attempt) -> Submission:
        """What the attempt left, ready to be scored or explained again."""
        answer, exchanges = (self._read_verified(attempt, name) for name in ("answer", "exchanges"))
        try:
            calls = tuple(load_json(line, Exchange) for line in (exchanges or b"").splitlines())
        except ValueError as error:
            raise HabError(f"{self.path / str(attempt.exchanges)} is damaged ({error}).", "Restore it.") from error
        return Submission(answer=answer, exchanges=calls, stop_reason=attempt.stop_reason)

    def timeline(self, attempt: Attempt) -> "Timeline":
        """The files that each step changed, and the score that the answer would have had after it."""
        from hab.record.timeline import timeline

        return timeline(self, attempt)

    def table(
        self,
        name: Literal["attempts", "steps", "findings"],
        where: Json | None = None,
        *,
        test_fraction: float | None = None,
    ) -> "RunTable":
        """One row for each attempt, each model call, or each reason that an answer was wrong.

        `where` chooses whole attempts.
        """
        from hab.record.tables import table

        return table(self, name, Where.of(where, test_fraction))

    def delivered(self, destination: str) -> set[str]:
        """The ids of the attempts that a sink's destination has acknowledged."""
        return {line["attempt_id"] for line in read_log(self._receipts(destination))}

    def mark_delivered(self, destination: str, attempt: Attempt) -> None:
        self._receipts(destination).parent.mkdir(exist_ok=True)
        append_json(self._receipts(destination), {"attempt_id": attempt.attempt_id})

    def _allow_data(self, task_id: str) -> None:
        """Exempt a built task's data from redaction. A third party's task is not exempt: it may hold a real key."""
        folder = self.path / "tasks" / task_id
        allow_task_data(
            path for part in ("environment", "tests") for path in folder.glob(f"{part}/*") if path.is_file()
        )

    def _read_verified(self, attempt: Attempt, field: str) -> bytes | None:
        name, sha256 = getattr(attempt, field), getattr(attempt, f"{field}_sha256")
        data = self.file(name).read_bytes() if name else None
        if name and sha256 not in (None, hashlib.sha256(data or b"").hexdigest()):
            raise HabError(f"{self.path / name} is not as it was when it was graded.", "Restore it.")
        return data

    def _receipts(self, destination: str) -> Path:
        return self.path / "delivered" / f"{destination}.jsonl"

    def file(self, name: str) -> Path:
        """A file that the ledger names. A run may be untrusted, so a path that leads out of it is refused."""
        path = self.path / name
        if not path.resolve().is_relative_to(self.path.resolve()) or not path.is_file():
            raise HabError(f"{self.path} names {name}, which is not a file inside it.", "Copy the run's whole folder.")
        return path


class AttemptIndex:
    """Reads single attempts by id, from a ledger that `Run.attempts` has validated. It holds only line offsets."""

    def __init__(self, run: Run) -> None:
        self._ledger, self._upgrader = run.path / "attempts.jsonl", upgrade.RunUpgrade(run.path)
        self._offsets: dict[str, int] = {}
        with self._ledger.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # A blank or torn line.
                    self._offsets.setdefault(json.loads(line)["attempt_id"], file.tell() - len(line))

    def __getitem__(self, attempt_id: str) -> Attempt:
        with self._ledger.open("rb") as file:
            file.seek(self._offsets[attempt_id])
            return load_json(json.loads(file.readline()), Attempt, upgrade=self._upgrader.attempt)
