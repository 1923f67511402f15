"""An attempt that is not in the ledger yet. Its state is all on disk, so a later process can record it."""

import hashlib
import shutil
import time
import uuid
from pathlib import Path
from typing import Any, Literal, Self

import attrs
from attrs import field, frozen

import hab
from hab.files import dump_json, load_json, read_log, to_json, write_atomic
from hab.record import upgrade
from hab.record.checkpoints import ARCHIVE
from hab.record.history import IMAGES, compact
from hab.record.journal import Contents, Journal
from hab.record.lineage import OwnSteps
from hab.record.seal import JUDGE_JOURNAL
from hab.record.variants import Revision, address_hash
from hab.terminal import warn
from hab_engine.harness_code import code_hash
from hab_engine.plan import Agent, Slot

type Payer = Literal["agent", "judge"]

TRAJECTORY, ANSWER, EXCHANGES, JOURNAL = "trajectory.json", "answer", "exchanges.jsonl", "journal.jsonl"
_START, _OUTCOME, _ROW = "slot.json", "outcome.json", "attempt.json"


@frozen(kw_only=True)
class Outcome:
    """How the agent's part ended: with a `stop_reason`, to be graded, or with a `failure`."""

    stop_reason: str | None = None
    failure: hab.Failure | None = None
    agent_time_sec: float | None = None
    #: Added to the attempt's metadata.
    facts: hab.Json = field(factory=dict)
    own_steps: OwnSteps = OwnSteps()
    #: The journal's size and the answer's hash at the end, to detect later damage.
    journal_bytes: int = 0
    answer_sha256: str | None = None


@frozen(kw_only=True)
class Start:
    """`slot.json`: what is known about an attempt when it begins."""

    slot: Slot
    variant: hab.Variant
    #: The metadata keys `harness`, `model` and `model_provider`, which spell the variant's names differently.
    trace_names: hab.Json
    started_at: float = field(factory=time.time)
    regrades: str | None = None

    @classmethod
    def of(cls, slot: Slot, agent: Agent) -> Self:
        harness, settings = agent.new_harness(), agent.settings()
        revision = Revision(
            harness_version=str(harness.version),
            harness_code=code_hash(type(harness), agent.harness),
            model_address=address_hash(" ".join(each.base_url for each in agent.all_settings())) if settings else None,
        )
        model, provider = (settings.name, settings.provider) if settings else (agent.model, None)
        names = {"harness": harness.trace_name or agent.harness, "model": model, "model_provider": provider}
        return cls(slot=slot, variant=attrs.evolve(agent.variant(), revision=revision), trace_names=names)


class AttemptFolder:
    """`usage` and `exchanges` follow the journal. `damage` says which file has been changed or cut."""

    def __init__(self, path: Path, start: Start) -> None:
        self.path, self.attempt_id = path, path.name
        self.start = start
        self.slot, self.started_at, self.regrades = start.slot, start.started_at, start.regrades
        self.recorder = hab.Recorder(path / JOURNAL)
        self.judge_recorder = hab.Recorder(path / JUDGE_JOURNAL)
        self.usage: dict[Payer, hab.Usage] = {"agent": hab.Usage(), "judge": hab.Usage()}
        self.exchanges: list[hab.Exchange] = []
        self.damage: str | None = None
        self.last_written_at = self.started_at

    @classmethod
    def begin(cls, run: hab.Run, start: Start, attempt_id: str | None = None) -> Self:
        """A new attempt. `attempt_id` is a UUID's 32 hex digits."""
        path = run.path / "attempts" / (attempt_id or uuid.uuid4().hex)
        if start.regrades:
            working = shutil.ignore_patterns(_START, _ROW, JOURNAL, ARCHIVE, JUDGE_JOURNAL, "usage.jsonl", ".*")
            shutil.copytree(path.with_name(start.regrades), path, ignore=working)
        write_atomic(path / _START, dump_json(to_json(start)))
        return cls(path, start)

    @classmethod
    def regrade(cls, run: hab.Run, attempt: hab.Attempt) -> Self:
        """A new grading of a recorded attempt's work."""
        names = {key: attempt.metadata.get(key) for key in ("harness", "model", "model_provider")}
        # The upgrade may have inferred the address from the plan, and an inferred value must not be stored.
        revision = attrs.evolve(attempt.agent.revision, model_address=attempt.metadata.get("model_address"))
        variant = attrs.evolve(attempt.agent, revision=revision)
        start = Start(slot=Slot.of(attempt), variant=variant, trace_names=names, regrades=attempt.attempt_id)
        folder = cls.begin(run, start)
        folder._catch_up()
        return folder

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """An attempt that another process began. None if it never got that far."""
        if not (path / _START).is_file():
            return None
        try:
            stored = (path / _START).read_bytes()
            folder = cls(path, load_json(stored, Start, upgrade=upgrade.RunUpgrade(path.parents[1]).start))
        except ValueError as error:
            warn(f"{path / _START} is damaged ({error}), so that attempt cannot be recorded. Its files are kept.")
            return None
        folder.last_written_at = max(folder.started_at, *(each.stat().st_mtime for each in path.iterdir()))
        if not (path / JOURNAL).exists() and (lines := upgrade.journal_lines(path)):
            write_atomic(path / JOURNAL, b"".join(dump_json(line) + b"\n" for line in lines))
        folder._catch_up()
        return folder

    def contents(self) -> Contents:
        """The journal, as far as it can be read."""
        contents = Contents()
        try:
            contents.read(self.recorder.journal)
        except (hab.HabError, ValueError, LookupError, TypeError, AttributeError) as error:
            self.damage = f"{JOURNAL} is damaged ({getattr(error, 'cause', error)})"
        return contents

    def work_id(self) -> str:
        """The attempt whose journal has the agent's work: this one, or the first of those that it regrades."""
        attempt_id, earlier = self.attempt_id, self.regrades
        while earlier and (start := self.path.with_name(earlier) / _START).is_file():
            attempt_id, earlier = earlier, load_json(start.read_bytes(), dict[str, Any]).get("regrades")
        return attempt_id

    def has_requests(self) -> bool:
        """Whether the agent's model calls went through hab, so that their server can be checked."""
        return any(kind == "request" for kind, _ in Journal(self.path.with_name(self.work_id()) / JOURNAL).lines())

    def bill(self, payer: Payer, usage: hab.Usage) -> None:
        self.usage[payer] += usage
        self.recorder.journal.write(payer, compact(usage))

    def log(self, exchange: hab.Exchange) -> None:
        stored = hab.redact(attrs.asdict(exchange))
        self.recorder.journal.write("service", stored)
        self.exchanges.append(hab.Exchange.from_json(stored))

    def keep_answer(self, answer: bytes | None) -> None:
        if answer is None:
            (self.path / ANSWER).unlink(missing_ok=True)
        else:
            write_atomic(self.path / ANSWER, hab.redact(answer))

    def answer(self) -> bytes | None:
        return (self.path / ANSWER).read_bytes() if (self.path / ANSWER).exists() else None

    def answer_sha256(self) -> str | None:
        return None if (answer := self.answer()) is None else hashlib.sha256(answer).hexdigest()

    def end(self, outcome: Outcome) -> None:
        """Store how the agent ended. After this, a crash does not cause the agent to be run again."""
        outcome = attrs.evolve(outcome, journal_bytes=self._journal_bytes(), answer_sha256=self.answer_sha256())
        write_atomic(self.path / _OUTCOME, dump_json(hab.redact(to_json(outcome))))

    def outcome(self) -> Outcome | None:
        """None if the agent did not finish. If any file is damaged, the outcome is that failure."""
        outcome = None
        try:
            if (self.path / _OUTCOME).exists():
                outcome = load_json((self.path / _OUTCOME).read_bytes(), Outcome, upgrade=upgrade.outcome)
        except ValueError as error:
            self.damage = f"{_OUTCOME} is damaged ({error})"
        if outcome and not self.regrades and self._journal_bytes() < outcome.journal_bytes:
            self.damage = f"{JOURNAL} has been cut short"
        if outcome and outcome.answer_sha256 not in (None, self.answer_sha256()):
            self.damage = f"{ANSWER} is not what the agent wrote"
        if self.damage:
            return Outcome(failure=hab.Failure(hab.Ending.DAMAGED, f"In attempts/{self.attempt_id}, {self.damage}."))
        return outcome

    def keep_row(self, attempt: hab.Attempt) -> None:
        """Store a copy of the ledger's line, so that a truncated ledger can be restored with the same verdict."""
        write_atomic(self.path / _ROW, dump_json(attempt.to_json()))

    def row(self) -> hab.Attempt | None:
        upgrader = upgrade.RunUpgrade(self.path.parents[1])
        try:
            return load_json((self.path / _ROW).read_bytes(), hab.Attempt, upgrade=upgrader.attempt)
        except (FileNotFoundError, ValueError):
            return None

    def _journal_bytes(self) -> int:
        return (self.path / JOURNAL).stat().st_size if (self.path / JOURNAL).exists() else 0

    def _catch_up(self) -> None:
        lines = self.contents().other
        for payer in self.usage:
            self.usage[payer] = sum(load_json(lines.get(payer, []), list[hab.Usage]), hab.Usage())
        exchanges = lines.get("service") or read_log(self.path / EXCHANGES)
        self.exchanges = [hab.Exchange.from_json(line) for line in exchanges]


def copy_images(source: Path, target: Path) -> None:
    """Copy the images that a trajectory in the folder `source` names."""
    for path in (source / IMAGES).glob("*"):
        if path.is_file() and path.resolve().is_relative_to(source.resolve()):
            write_atomic(target / IMAGES / path.name, path.read_bytes())
