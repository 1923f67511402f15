"""The `Suite` protocol, which defines tasks and scores their answers, and the values that it uses."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

from attrs import field, frozen

from hab.agents import Model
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
    #: For `tasks` and `remarks`, which may save work by skipping the tasks that `--task` or `--limit` excludes.
    globs: tuple[str, ...] = ()
    limit: int | None = None


@frozen
class Listing:
    """A task's name, and the facts that `hab tasks` shows about it. `--where` reads them without building the task."""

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
    """One use of a service's command: its arguments, its output, and `facts` that the agent is not shown."""

    arguments: tuple[str, ...]
    text: str
    facts: Json = field(factory=dict)
    #: Set by the host: seconds since the epoch.
    at: float = 0.0

    @classmethod
    def from_json(cls, line: Json) -> "Exchange":
        return load_json(line, cls)


class Service(Protocol):
    """A command in one attempt's sandbox that is answered on the host, so that its data stays hidden."""

    command: str

    @abstractmethod
    async def answer(self, arguments: Sequence[str], history: Sequence[Exchange]) -> Exchange:
        """Reply to one call, given the earlier ones. Calls come one at a time, and the host logs them."""


@frozen(kw_only=True)
class Submission:
    """An attempt's output. `answer` is None without a usable file. `verified` is the result of the task's verifier."""

    answer: bytes | None
    verified: Score | None = None
    exchanges: tuple[Exchange, ...] = ()
    stop_reason: str | None = None


@frozen(kw_only=True)
class Finding:
    """Why one item is missing from an answer (`miss`) or wrongly in it (`extra`).

    `step` is the first model call, counted from 1, that was shown the `evidence`. `context` has related texts, by
    title, for the viewer to show.
    """

    item: str
    cause: str
    kind: Literal["miss", "extra"] = "miss"
    step: int | None = None
    detail: str = ""
    evidence: str = ""
    context: Mapping[str, str] = field(factory=dict)


@frozen(kw_only=True)
class Assessment:
    """An agent's verdict on one criterion for one item, as its answer states it. The viewer lists these."""

    item: str
    criterion: str
    verdict: str
    #: Whether this verdict is a reason to leave the item out of the answer.
    rules_out: bool = False
    #: The quotations that the agent gave in support.
    evidence: tuple[str, ...] = ()


@frozen(kw_only=True)
class Column:
    """A column that a suite adds to reports, computed from one key of the attempts' metadata.

    - `rate`: the key's mean over each task's attempts that have it, and then over tasks, shown as a percentage.
    - `mean`: the same, but shown among the metrics. `Suite.measures` supplies the key if an attempt lacks it.
    - `count`: the number of scored attempts in which the key is set.
    - `caution`: marks a variant's results if the key is set in any of its attempts.
    """

    kind: Literal["rate", "mean", "count", "caution"]
    #: The metadata key to read, which may come from a task's metadata or a score's labels.
    key: str
    #: The column's name in JSON and CSV.
    field: str
    #: The column's name in tables.
    title: str
    #: If given, the key counts as set only if its value matches this glob.
    matching: str | None = None
    #: A sentence to print under the tables. `{n}` is the number of attempts (for a caution, of tasks), `{s}` is "s"
    #: unless that is 1, and `{passed}` is how many of the attempts passed.
    note: str = ""


class Suite(Protocol):
    """Cases and their scorer. Subclass this. The constructor must not read files or use the network."""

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
    #: Keys of task metadata, such as a hash of the answer key, that must match for two results on a task to be
    #: comparable. The gate of `hab compare` checks these and `eval_criterion`.
    comparable_by: tuple[str, ...] = ()
    #: What `hab explain --json` calls a finding's item.
    item_name: str = "item"
    #: `cases` yields tasks that exist already and needs no `fetch`, so `--dry-run` can check them against the sandbox.
    runs_in_place: bool = False
    #: The columns that this suite adds to reports.
    columns: tuple[Column, ...] = ()
    #: The keys that `Score.labels` may have. Rescoring drops their old values.
    verdict_keys: tuple[str, ...] = ()

    @abstractmethod
    def tasks(self, selection: Selection) -> Sequence[Listing]:
        """List the tasks, in a stable order, reading as little as possible."""

    def remarks(self, selection: Selection) -> Sequence[str]:
        """What `hab tasks` should add to the list, such as why something has no task."""
        return ()

    def is_published(self, selection: Selection) -> bool:
        """Whether the user's sources are all copies of an open release, which are not restricted.

        It is asked before any task is built. Each case must also say so, with `restricted` in its metadata.
        """
        return False

    def fetch(self, selection: Selection, ids: Sequence[str]) -> None:
        """Fill the cache, so that `cases` needs no network. It is always called before `cases`."""
        return

    @abstractmethod
    def cases(self, selection: Selection, ids: Sequence[str]) -> Iterator[Case | Task]:
        """Yield these tasks' cases, one at a time. A `Task` is a directory that exists already and runs in place."""

    def metadata(self, selection: Selection, ids: Sequence[str]) -> Iterable[Json]:
        """These tasks' metadata, in order, for a key of `--where` that their listings lack.

        Override this if building a case is slow. The `subject`, which decides the split, must be the case's.
        """
        self.fetch(selection, ids)
        return (case.metadata for case in self.cases(selection, ids))

    def cpus(self, task: Task) -> float:
        """The cores that an attempt at a compute-heavy task uses. The default concurrency allows for them."""
        return 0.0

    def default_judge(self, task: Task) -> str | None:
        """The model that `score` or `service` needs for this task, if any. `--judge` replaces it."""
        return None

    def service(self, task: Task, judge: Model | None) -> Service | None:
        """A new service for one attempt, if the task has one."""
        return None

    @abstractmethod
    async def score(self, task: Task, submission: Submission, judge: Model | None) -> Score:
        """Grade a submission on the host, with or without `verified`. Raise `Fault` if no verdict is possible."""

    def measures(self, task: Task, submission: Submission) -> Json:
        """The values of the `mean` columns, from the record alone. Reports call this if an attempt lacks them."""
        return {}

    def graded_reward(self, task: Task, submission: Submission, score: Score) -> float | None:
        """A reward for training, if the score's reward is too sparse to learn from or can be gamed."""
        return None

    def penalises_extras(self, task: Task) -> bool:
        """Whether listing too much fails an answer. If not, `hab inject` plants no slip that only lets more in."""
        return True

    def relabel(self, tasks: Sequence[Task], corrections: Sequence[Path]) -> Iterable[Case]:
        """For `hab rescore --corrections`: each task that the files correct, with the same inputs and new labels."""
        raise HabError(f"The suite {self.name} takes no corrections.", "Leave out --corrections.")

    def is_same_input(self, old: bytes, new: bytes) -> bool:
        """For `hab rescore`: whether a verdict on the new version of an input is fair to an agent that read the old."""
        return old == new

    def reference(self, task: Task) -> Mapping[str, str]:
        """The reference answer, as texts by title, for a reader who checks a verdict. No agent sees it."""
        return {}

    def explain(self, task: Task, submission: Submission, trajectory: Trajectory) -> Sequence[Finding]:
        """Say where an answer went wrong, from the record alone."""
        return ()

    def answer_text(self, answer: bytes) -> str | None:
        """A description of an answer that is not text, such as an archive. None means that it is text.

        Pages and exports show it in the answer's place, and a replay's answer may differ as long as this does not.
        """
        return None

    def assessments(self, answer: bytes) -> Sequence[Assessment]:
        """The agent's verdicts on individual criteria, if the answer states any."""
        return ()

    def public_answer(self, task: Task, answer: bytes) -> str | None:
        """For published results: the part of an answer that decides its score, which must quote nothing of the task.

        None withholds the answer, so that `hab verify` cannot check its verdict. Return it for all answers to a task,
        or for none.
        """
        return None

    def restore_answer(self, task: Task, public: str) -> bytes:
        """An answer that scores as the original did, from the text of `public_answer`. Anyone may have edited that."""
        return public.encode(errors="replace")

    def is_public_item(self, item: str) -> bool:
        """Whether a finding's item is a public id that quotes nothing of the task. `--no-text` hides other items."""
        return False
