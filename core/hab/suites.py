"""A suite: the one thing that knows both what is asked and how it is scored."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

from attrs import field, frozen

from hab.agents import Model
from hab.columns import Column
from hab.conversation import Json
from hab.errors import HabError
from hab.files import load_json
from hab.record.trajectory import Trajectory
from hab.tasks import Case, Task


@frozen(kw_only=True)
class Selection:
    """What the user gave as `--source`, `--index` and `--suite-option`."""

    sources: tuple[str, ...] = ()
    index: Path | None = None
    options: Mapping[str, str] = field(factory=dict)
    #: For `tasks` and `remarks`, which may save work by leaving out the tasks that `--task` or `--limit` would.
    globs: tuple[str, ...] = ()
    limit: int | None = None


@frozen
class Listing:
    """A task's name, and the facts that `hab tasks` shows about it."""

    id: str
    facts: Json = field(factory=dict)


@frozen
class Score:
    """A verdict. `passed` is None in a suite with no pass mark. `labels` go into the trace's metadata.

    `reward` is None too for a task that has no right answer yet, such as a patient with no judgments.
    """

    reward: float | None = field()
    passed: bool | None
    metrics: Json = field(factory=dict)
    labels: Json = field(factory=dict)

    @reward.validator
    def _finite(self, _: object, reward: float | None) -> None:
        if reward is not None and not math.isfinite(reward):
            raise ValueError(f"a reward must be a finite number, not {reward}")


@frozen
class Exchange:
    """One use of a service's command: its arguments, the text that it printed, and `facts` that only the host keeps."""

    arguments: tuple[str, ...]
    text: str
    facts: Json = field(factory=dict)
    #: Set by the host: seconds since the epoch.
    at: float = 0.0

    @classmethod
    def from_json(cls, line: Json) -> "Exchange":
        return load_json(line, cls)


class Service(Protocol):
    """Answers a command in one attempt's sandbox from the host, where the hidden facts stay."""

    command: str

    @abstractmethod
    async def answer(self, arguments: Sequence[str], history: Sequence[Exchange]) -> Exchange:
        """Reply to one call, given the earlier ones. Calls come one at a time, and the host logs each."""


@frozen(kw_only=True)
class Submission:
    """What an attempt left. `answer` is None without a usable file; `verified` is the task's own verifier's result."""

    answer: bytes | None
    verified: Score | None = None
    exchanges: tuple[Exchange, ...] = ()
    stop_reason: str | None = None


@frozen(kw_only=True)
class Finding:
    """Why one item is missing from an answer (`miss`) or wrongly in it (`extra`).

    `step` counts model calls from 1: the first that was shown the `evidence`. `context` has titled texts that a reader
    wants beside it.
    """

    item: str
    cause: str
    kind: Literal["miss", "extra"] = "miss"
    step: int | None = None
    detail: str = ""
    evidence: str = ""
    context: Mapping[str, str] = field(factory=dict)


class Suite(Protocol):
    """Cases and their scorer. Subclass this; making an instance must read nothing."""

    name: str
    #: The class whose constructor declares the `--suite-option`s, as a harness's does; `object` if there are none.
    #: `hab options` lists them, and the user's options are checked against it. Read them with `hab.configure`.
    options_class: type | None = None
    #: `--suite` defaults to the built-in suite that sets this. It has no effect in any other package.
    is_default: bool = False
    #: Where the data comes from and on what terms. Shown when tasks are listed, fetched or built.
    licence: str = ""
    #: Keys of task metadata by which `hab report` breaks results down.
    report_by: tuple[str, ...] = ()
    #: What `hab explain --json` calls a finding's item.
    item_name: str = "item"
    #: `cases` yields tasks that exist already and needs no `fetch`, so `--dry-run` can check them against the sandbox.
    runs_in_place: bool = False
    #: Figures of the suite's own that reports show beside the pass rate.
    columns: tuple[Column, ...] = ()
    #: Labels that a score may give, beyond its metrics. Rescoring drops the old values of these.
    verdict_keys: tuple[str, ...] = ()

    @abstractmethod
    def tasks(self, selection: Selection) -> Sequence[Listing]:
        """List the tasks, in a stable order, reading as little as possible."""

    def remarks(self, selection: Selection) -> Sequence[str]:
        """What `hab tasks` should add to the list, such as why something has no task."""
        return ()

    def fetch(self, selection: Selection, ids: Sequence[str]) -> None:
        """Fill the cache, so that `cases` needs no network. Always called before it."""
        return

    @abstractmethod
    def cases(self, selection: Selection, ids: Sequence[str]) -> Iterator[Case | Task]:
        """Yield these tasks' cases, one at a time. A `Task` is a directory that exists already and runs in place."""

    def cpus(self, task: Task) -> float:
        """The cores that an attempt keeps busy, where the task is to compute. The default concurrency respects it."""
        return 0.0

    def default_judge(self, task: Task) -> str | None:
        """The model that `score` or `service` needs for this task, if any. `--judge` replaces it."""
        return None

    def service(self, task: Task, judge: Model | None) -> Service | None:
        """A new service for one attempt, if the task has one."""
        return None

    @abstractmethod
    async def score(self, task: Task, submission: Submission, judge: Model | None) -> Score:
        """Grade a submission on the host, with or without `verified`. Raise `Fault` where no verdict can be had."""

    def measures(self, task: Task, submission: Submission) -> Json:
        """The values of the `mean` columns, from the record alone. Reports ask where an attempt lacks them."""
        return {}

    def graded_reward(self, task: Task, submission: Submission, score: Score) -> float | None:
        """A reward for training, where the score's own is too sparse to learn from or can be gamed."""
        return None

    def relabel(self, tasks: Sequence[Task], corrections: Sequence[Path]) -> Iterable[Case]:
        """For `hab rescore --corrections`: each task that the files are about, with the same inputs and new labels."""
        raise HabError(f"The suite {self.name} takes no corrections.", "Leave out --corrections.")

    def is_same_input(self, old: bytes, new: bytes) -> bool:
        """For `hab rescore`: whether a verdict on the new version of an input is fair to an agent that read the old."""
        return old == new

    def reference(self, task: Task) -> Mapping[str, str]:
        """What a right answer says, as titled texts, for a reader who checks a verdict. No agent sees it."""
        return {}

    def explain(self, task: Task, submission: Submission, trajectory: Trajectory) -> Sequence[Finding]:
        """Say where an answer went wrong, from the record alone."""
        return ()
