"""Runners, which execute attempts; sinks, which receive finished attempts; and the checks of `hab doctor`."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

from attrs import field, frozen

from hab.agents import Sandbox, Toolkit
from hab.conversation import Json
from hab.record.ledger import Attempt, Failure, Run
from hab.suites import Score
from hab.tasks import Task


@frozen
class SandboxSettings:
    """`--sandbox` and its `--sandbox-option`s. A remote sandbox uses none of this machine's cores."""

    name: str
    options: Json = field(factory=dict)
    is_remote: bool = field(default=False, kw_only=True, eq=False)


@frozen(kw_only=True)
class Job:
    """One attempt to execute. `folder` belongs to the runner, and is the same for the whole run.

    `drive` runs the harness in a started sandbox, enforces its time limit and records how it ended. It raises only when
    cancelled, and returns whether the answer is to be graded.
    """

    attempt_id: str
    task: Task
    folder: Path
    sandbox: SandboxSettings
    toolkits: tuple[Toolkit, ...]
    drive: Callable[[Sandbox], Awaitable[bool]]
    #: If it can, the runner lays the task's data out as another machine might. A second replay asks for this.
    is_varied: bool = False


@frozen(kw_only=True)
class Execution:
    """The verifier's result with the exact answer that it read, or the failure that prevented a result."""

    answer: bytes | None = None
    verified: Score | None = None
    failure: Failure | None = None


class Runner(Protocol):
    """Provides sandboxes and runs verifiers."""

    name: str
    #: The sandboxes that only this runner provides. `--sandbox` with one of these names chooses this runner.
    sandboxes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def choose_sandbox(self, name: str | None, options: Json, tasks: Sequence[Task]) -> SandboxSettings:
        """Check that the sandbox works here and suits the tasks, or pick one that does. Else raise `HabError`."""

    def prepare(self, sandbox: SandboxSettings, tasks: Sequence[Task], toolkits: Sequence[Toolkit]) -> None:
        """Do the setup that all attempts share, such as installing toolkits."""
        return

    @abstractmethod
    async def execute(self, job: Job) -> Execution:
        """Start a sandbox, await `job.drive`, end the agent's processes, verify, and leave nothing running."""

    def recover(self, folder: Path, attempt_id: str, task: Task) -> Execution | None:
        """The result of an attempt that finished in a process that then died."""
        return None

    async def clean(self, folder: Path, sandbox: SandboxSettings) -> None:
        """Remove the sandboxes and scratch files that a run left. Called before and after its attempts."""
        return


class Sink(Protocol):
    """A destination for finished attempts. Its methods may block, since they run in separate threads."""

    name: str

    @abstractmethod
    def destination(self) -> str | None:
        """A name for the current destination, usable as a file name and free of secrets. None turns the sink off."""

    def check(self) -> None:
        """Raise `HabError` before the run if delivery is certain to fail, as with a refused key."""
        return

    @abstractmethod
    def deliver(self, run: Run, attempt: Attempt) -> None:
        """Return once the attempt has been acknowledged. After an exception, it is sent again later."""


@frozen
class Check:
    """A line of `hab doctor`. `ok` is None for something optional that is absent."""

    name: str
    ok: bool | None
    detail: str
    fix: str = ""
