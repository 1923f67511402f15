"""Keeping the sandbox's files as they were in the parent, at each of its model calls."""

import asyncio
import hashlib
import shlex
from collections.abc import Awaitable, Callable, Collection

import hab
from hab.record.checkpoints import Checkpoints
from hab.terminal import listed
from hab_engine.checkpoints.checkpointer import Checkpointer
from hab_engine.checkpoints.restoring import under
from hab_engine.replay.activity import Activity, Operation
from hab_engine.replay.findings import Findings


class Files:
    """A `call` is the number of one of the parent's model calls. `fork_call` is None in a replay.

    A branch whose harness is given recorded results `is_lazy`: nothing is written or run until something needs it.
    """

    def __init__(
        self,
        sandbox: hab.Sandbox,
        checkpointer: Checkpointer,
        recorded: Checkpoints,
        findings: Findings,
        activity: Activity,
        fork_call: int | None,
    ) -> None:
        self._sandbox, self._checkpointer, self._findings = sandbox, checkpointer, findings
        self.recorded, self.fork_call = recorded, fork_call
        self._activity = activity
        self.is_lazy = activity.has_results and fork_call is not None
        self.has_forked = False
        #: The latest call that has been reached, and a checkpoint that the sandbox has yet to be given.
        self._call = 0
        self._due: int | None = None
        #: The operations since that checkpoint that were answered from the record, and how to run each.
        self._skipped: dict[Operation, Callable[[], Awaitable[object]]] = {}
        #: What a replay neither restores nor compares, and so does not trust: for good, and until the end.
        self._parents_own: set[str] = set()
        self._harness_own = _only_put(recorded, activity) if fork_call is None else set()
        self._one_at_a_time = asyncio.Lock()

    def skip(self, operation: Operation, run: Callable[[], Awaitable[object]]) -> bool:
        """Whether it need not run, at least for now, as a checkpoint has what it did."""
        if self.has_forked or not self.is_lazy:
            return self.is_lazy and not self._why_not(self.fork_call)
        if operation.before_call > (self._due or 0):
            self._skipped[operation] = run
        return True

    async def catch_up(self) -> None:
        """Do what has been put off, since something is about to run."""
        async with self._one_at_a_time:
            await self._catch_up()

    async def reach(self, call: int, own_call: int) -> None:
        """The agent has repeated a call that is answered from the record."""
        async with self._one_at_a_time:
            # Calls that overlapped may come in another order, and the files never go back.
            if not (self.has_forked or call < self._call or self._puts_off(call)):
                await self._restore(call)
            await self._checkpointer.adopt(own_call, self.recorded, call)
            self._call = max(self._call, call)

    async def fork(self) -> None:
        """Give the sandbox the files of the branch's step, before anything live happens."""
        async with self._one_at_a_time:
            if self.has_forked:
                return
            assert self.fork_call
            if self._puts_off(self.fork_call):
                self._due = None  # It is restored next.
            self._findings.not_restored(*await self._restore(self.fork_call))
            self.has_forked = True
            if (why := self._why_not(self.fork_call)) and self._findings.step:
                steps = [str(step) for step in sorted(self._findings.steps)]
                differed = f" Their output differed at step {listed(steps)}." if steps else ""
                self._findings.not_restored(f"{why} So commands were run again to make the files.{differed}")

    async def end(self) -> None:
        """A replay's agent has ended, and its answer is about to be read."""
        async with self._one_at_a_time:
            self._harness_own = set()
            await self._restore(None)

    def _why_not(self, call: int | None) -> str | None:
        return self.recorded.why_not(call) or self._checkpointer.stopped

    def _puts_off(self, call: int) -> bool:
        """Whether this checkpoint can take the place of all that came before it."""
        if not self.is_lazy or self._why_not(call):
            return False
        self._due = call
        self._skipped = {operation: run for operation, run in self._skipped.items() if operation.before_call > call}
        return True

    async def _catch_up(self) -> None:
        due, self._due = self._due, None
        if due:
            await self._checkpointer.restore(self.recorded, due)
        while self._skipped:
            await self._skipped.pop(next(iter(self._skipped)))()

    async def _restore(self, call: int | None) -> list[str]:
        await self._catch_up()
        if self.recorded.why_missing(call) or self._checkpointer.stopped or self.recorded.is_too_large(call):
            await self._link_temporary_names()
            return []
        self._findings.renamed.clear()
        if self.fork_call:
            return await self._checkpointer.restore(self.recorded, call)
        known = await self._compare(call)
        if await self._checkpointer.restore(self.recorded, call, keep=self._parents_own | self._harness_own):
            await self._compare(call, known)  # A forged entry can pass for no change, and yet write a file.
        return []

    async def _compare(self, call: int | None, known: Collection[str] = ()) -> set[str]:
        """Report the paths that are not as recorded, except the `known` ones, and return them."""
        found = await self._checkpointer.differences(self.recorded, call)
        own_names = [] if self._call else sorted(self._checkpointer.setup - self.recorded.files(call).keys())
        if own_names and not self._activity.has_results:
            # An agent may start by making a log or a folder with a random name.
            self._parents_own = {path for path, file in found.items() if file is None}
        paths = sorted(found.keys() - under(self._parents_own | self._harness_own, found) - {*known})
        if paths:
            contents = repr([own_names, {path: (file := found[path]) and file.substance for path in paths}])
            self._findings.add("files", f"call {call}", contents, f"Files differ: {listed(paths)}")
        return set(paths)

    async def _link_temporary_names(self) -> None:
        """With no checkpoint, a recorded command may name a temporary file that has another name here."""
        names, self._findings.renamed = self._findings.renamed, {}
        links = [f"[ -e {shlex.quote(new)} ] && ln -sT {shlex.join([new, old])}" for old, new in names.items()]
        if links:
            await self._sandbox.run("\n".join(links[:100]), timeout_sec=60)


def _only_put(recorded: Checkpoints, activity: Activity) -> set[str]:
    """The files that no command changed. A harness may save its progress by the clock, and so not at the same calls."""
    paths = set()
    for path, hashes in activity.written().items() if activity.has_results else ():
        versions = (each.files[path] for each in recorded.taken.values() if path in each.files)
        contents = (None if file is None or file.pieces is None else recorded.content(file) for file in versions)
        if all(data is not None and hashlib.sha256(data).hexdigest() in hashes for data in contents):
            paths.add(path)
    return paths
