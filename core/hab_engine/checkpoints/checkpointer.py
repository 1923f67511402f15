"""One attempt's checkpoints, taken while its model works."""

import asyncio
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Protocol, cast, runtime_checkable

from attrs import frozen

import hab
from hab.files import load_json
from hab.record.checkpoints import ARCHIVE, FORMAT, MAX_BYTES, MAX_FILE_BYTES, Checkpoints, File
from hab.record.history import compact
from hab.record.journal import Journal
from hab.terminal import listed
from hab_engine.agent.clock import AgentClock
from hab_engine.checkpoints import restoring
from hab_engine.checkpoints.store import Store

#: What belongs to one attempt's plumbing: services, harnesses' settings, stock agents' sessions, and toolkits.
#: Node's cache would add a megabyte to every attempt of an agent that runs on it.
SKIPPED = r"/tmp/\.hab|/tmp/hab-[^/]*|/logs/agent|/opt/hab|/tmp/node-compile-cache"
#: The most writable files in a sandbox, the most that differ from its start, and the most changes in one attempt.
MAX_FILES, MAX_CHANGED, MAX_LISTED = 200_000, 50_000, 200_000
_TIMEOUT_SEC = 300
_IN_MEMORY_BYTES = 4 << 20


@runtime_checkable
class Watchable(Protocol):
    """A sandbox that can give checkpoints. Its methods raise `HabError` if it cannot, and `Fault` if it is broken."""

    async def watch_files(self, settings: hab.Json) -> None:
        """Note how the files are now."""

    async def changed_files(self, contents: IO[bytes], max_bytes: int) -> bytes:
        """Write the contents of the files that changed since the last call, and return their description as JSON."""

    async def write_files(self, files: hab.Json, contents: bytes) -> None:
        """Make each path as it is described, or remove it."""


@frozen
class _Description:
    files: dict[str, hab.Json | None]
    processes: tuple[str, ...]
    #: The changed files that a running command has open for writing.
    open: frozenset[str]


class Checkpointer:
    """A failure to take a checkpoint never reaches the agent. The journal says why, and no more are taken."""

    def __init__(self, sandbox: hab.Sandbox, journal: Journal, clock: AgentClock) -> None:
        self._sandbox, self._journal, self._clock = cast(Watchable, sandbox), journal, clock
        self.store = Store(journal.path.with_name(ARCHIVE))
        self._stopped: str | None = "Checkpoints were not started."
        #: What differs from the start: in the sandbox, and in the last checkpoint. `adopt` makes them differ.
        self._files: dict[str, File] = {}
        self._recorded: dict[str, File] = {}
        self._seen = _Description({}, (), frozenset())
        #: The paths that the harness had made before its first call.
        self._setup: frozenset[str] | None = None
        self._calls: set[int | None] = set()
        self._n_listed = 0
        self._one_at_a_time = asyncio.Lock()
        #: The calls that await a checkpoint, with the agent's clock at each.
        self._due: dict[int | None, float] = {}
        self._taking: list[asyncio.Task[None]] = []

    async def start(self, why_not: str | None = None) -> None:
        """Call it before the harness runs."""
        self._stopped = None
        if not isinstance(cast(object, self._sandbox), Watchable):
            why_not = why_not or "this kind of sandbox cannot give them"
        if why_not:
            self._stop(why_not)
            return
        limits = {"max_files": MAX_FILES, "max_changed": MAX_CHANGED, "max_file_bytes": MAX_FILE_BYTES}
        with self._stopping_on_failure():
            async with asyncio.timeout(_TIMEOUT_SEC):
                await self._sandbox.watch_files({"skipped": SKIPPED, "max_bytes": MAX_BYTES, **limits})

    @property
    def stopped(self) -> str | None:
        """Why this sandbox takes and restores no checkpoints, if it does not."""
        return self._stopped

    @property
    def setup(self) -> frozenset[str]:
        """The paths that the harness had made before its first call."""
        return self._setup or frozenset()

    def note_gateway(self, gateway: hab.Gateway) -> None:
        self.store.gateway |= {gateway.token.encode(), gateway.url.removesuffix("/v1").encode()}

    def take(self, call: int | None) -> None:
        """Begin a checkpoint in the background. Calls that are made together share one look at the sandbox."""
        if self._stopped or call in self._calls:
            return
        self._calls.add(call)
        self._due[call] = round(self._clock.used(), 3)
        if len(self._due) == 1:
            self._taking = [*(task for task in self._taking if not task.done()), asyncio.create_task(self._take_due())]

    async def settle(self) -> None:
        """Wait for the checkpoints that have begun, with the agent's clock stopped."""
        if self._taking and not self._taking[-1].done():
            with self._clock.paused():
                await asyncio.wait([self._taking[-1]])

    async def close(self) -> None:
        for task in self._taking:
            task.cancel()
        await asyncio.gather(*self._taking, return_exceptions=True)

    async def adopt(self, own_call: int | None, source: Checkpoints, call: int | None) -> None:
        """Record another attempt's checkpoint as this one's, for a call whose commands were not run again."""
        self._calls.add(own_call)
        self._setup = self._setup or frozenset()
        if self._stopped or source.why_missing(call):
            return
        with self._clock.paused():
            async with self._one_at_a_time:
                files = source.files(call)
                if new := [file for path, file in files.items() if self._recorded.get(path) != file]:
                    await asyncio.to_thread(self.store.copy, source.archive, new)
                with self._stopping_on_failure():
                    self._record(own_call, source.taken[call].agent_sec, files, source.processes(call))

    async def restore(self, source: Checkpoints, call: int | None, keep: Collection[str] = ()) -> list[str]:
        """Make the sandbox's files those of another attempt's checkpoint. Returns what was not restored, as sentences.

        The paths in `keep`, and all under them, are left alone.
        Raises `HabError` if that record is damaged, and `Fault` if the sandbox is broken or cannot be written.
        """
        wanted = source.files(call)
        with self._clock.paused():
            async with self._one_at_a_time:
                await self._look_or_fault()
                own, in_use = self._own_paths(source, wanted), self.store.connected | self._seen.open
                own |= restoring.under(keep, self._files.keys() | wanted.keys())
                requests = restoring.requests(self._files, wanted, own | in_use, source)
                has_written = False
                while request := await asyncio.to_thread(next, requests, None):
                    await self._sandbox.write_files(*request)
                    has_written = True
                if has_written:
                    await self._look_or_fault()
        problems = restoring.problems(self._files, wanted, in_use, own)
        if processes := source.processes(call):
            problems.append(f"Background processes were not restored: {listed(list(processes))}.")
        if extra := [each for each in self._seen.processes if each not in processes]:  # A recorded `kill` missed them.
            problems.append(f"Background processes that had ended are still running: {listed(extra)}.")
        return problems

    async def differences(self, source: Checkpoints, call: int | None) -> dict[str, File | None]:
        """What is now at each path that differs from another attempt's checkpoint in more than its time."""
        wanted = source.files(call)
        with self._clock.paused():
            async with self._one_at_a_time:
                await self._look_or_fault()
        own = self._own_paths(source, wanted)
        return {path: self._files.get(path) for path in restoring.differing(self._files, wanted) if path not in own}

    def _own_paths(self, source: Checkpoints, wanted: restoring.Files) -> set[str]:
        """What the harness set up for this attempt alone: temporary folders, sockets, and settings for the gateway."""
        first = source.files(next(iter(source.taken)))
        made = {path for path in self._setup or () if path not in first}
        settings = {path for path in self.store.connected if path in first and wanted.get(path) == first[path]}
        extra = self._files.keys() - wanted.keys()
        return restoring.under(made, extra) | {p for p in extra if self._files[p].kind == "special"} | settings

    async def _take_due(self) -> None:
        async with self._one_at_a_time:
            calls, self._due = self._due, {}
            if not self._stopped:
                with self._stopping_on_failure():
                    await self._look()
                    for call, agent_sec in calls.items():
                        self._record(call, agent_sec, self._files, self._seen.processes)

    async def _look_or_fault(self) -> None:
        if not self._stopped:
            with self._stopping_on_failure():
                await self._look()
        if self._stopped:
            raise hab.Fault(hab.Ending.SANDBOX, f"The checkpoint cannot be restored here. {self._stopped}")

    async def _look(self) -> None:
        """Bring `_files` up to date."""
        # The file has no name, so a key that it holds is never part of the run.
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._journal.path.parent)) as contents:
            try:
                async with asyncio.timeout(_TIMEOUT_SEC):
                    description = await self._sandbox.changed_files(contents, MAX_BYTES + (64 << 20))
                self._seen = load_json(description, _Description)
                contents.seek(0)
                if self._seen.files:
                    changes = await asyncio.to_thread(self.store.receive, self._seen.files, contents)
                    self._files = {path: file for path, file in {**self._files, **changes}.items() if file}
            except asyncio.CancelledError:
                self._stop("one was interrupted")  # The sandbox reports each change only once.
                raise
        if self._setup is None:
            self._setup = frozenset(path for path, file in self._files.items() if file.is_new)

    def _record(self, call: int | None, agent_sec: float, files: dict[str, File], processes: Sequence[str]) -> None:
        changes: dict[str, hab.Json | None] = dict.fromkeys(sorted(self._recorded.keys() - files.keys()))
        changes |= {path: compact(file) for path, file in files.items() if self._recorded.get(path) != file}
        self._n_listed += len(changes)
        if self._n_listed > MAX_LISTED:
            raise hab.HabError(f"files had been changed more than {MAX_LISTED:,} times")
        line = {"format": FORMAT, "call": call, "agent_sec": agent_sec, "files": changes, "processes": list(processes)}
        self._journal.write("checkpoint", line)
        self._recorded = files

    @contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            self._stop(f"one took more than {_TIMEOUT_SEC} s")
        except hab.HabError as error:
            self._stop(error.cause)
        except Exception as error:
            self._stop(f"one failed ({error if isinstance(error, hab.Fault | OSError) else repr(error)})")

    def _stop(self, why: str) -> None:
        start = (
            "No more checkpoints were taken" if self._recorded or len(self._calls) > 1 else "No checkpoints were taken"
        )
        self._stopped = f"{start}: {hab.redact(why)[:300]}."
        with suppress(hab.Fault):  # A full disk also fails the journal's next line, which is the one that counts.
            self._journal.write("checkpoint", {"format": FORMAT, "stopped": self._stopped})
