"""Answering a harness's commands and file transfers from the record."""

import asyncio
import hashlib
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import hab
from hab_engine.agent.logged_sandbox import MAX_STORED_CHARS, env_hash
from hab_engine.replay.activity import Key, Operation
from hab_engine.replay.files import Files
from hab_engine.replay.findings import Findings
from hab_engine.replay.turns import Turns


class RecordedSandbox:
    """The sandbox of a harness on the host. A branch skips what is recorded, and a replay runs it to compare.

    Either way the harness gets the recorded result, and so goes on exactly as it did. `fork` is awaited before an
    operation that came after the branch's step. `end_if_out_of_time` says whether it has ended the attempt.
    """

    def __init__(
        self,
        sandbox: hab.Sandbox,
        operations: Sequence[Operation],
        files: Files,
        findings: Findings,
        fork: Callable[[], Awaitable[None]],
        waiting: Callable[[], AbstractContextManager[None]],
        end_if_out_of_time: Callable[[], bool],
    ) -> None:
        self._sandbox, self._files, self._findings, self._fork = sandbox, files, findings, fork
        self._end_if_out_of_time = end_if_out_of_time
        self._unused: defaultdict[Key, deque[Operation]] = defaultdict(deque)
        for operation in operations:
            self._unused[operation.key].append(operation)
        self._turns = Turns([each for each in operations if self._is_in_prefix(each) and each.key[0] != "put"], waiting)
        #: So far the harness has been given nothing but recorded results.
        self.is_exact = True
        self._room = 2 * MAX_STORED_CHARS

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)

    async def run(self, command: str, **options: Any) -> hab.Output:
        async def again(operation: Operation, recorded: hab.Output) -> None:
            self._compare(operation, _printed(recorded), _printed(await self._sandbox.run(command, **options)))

        key = "run", hab.redact(command), env_hash(options.get("env"))
        return await self._answer(key, self._output, again, lambda: self._sandbox.run(command, **options))

    async def stream(self, command: str, on_line: Callable[[str], None], **options: Any) -> hab.Output:
        async def recorded(result: hab.Json) -> tuple[list[str], hab.Output]:
            return self._read(result.get("lines", ())).decode().split("\n")[:-1], await self._output(result)

        async def again(operation: Operation, old: tuple[list[str], hab.Output]) -> None:
            lines: list[str] = []
            output = await self._sandbox.stream(command, lines.append, **options)
            self._compare(operation, _printed(old[1], old[0]), _printed(output, lines))

        async def live() -> tuple[list[str], hab.Output]:
            return [], await self._sandbox.stream(command, on_line, **options)

        key = "stream", hab.redact(command), env_hash(options.get("env"))
        lines, output = await self._answer(key, recorded, again, live)
        for line in lines:
            on_line(line)
        return output

    async def put(self, path: str, data: bytes, **options: Any) -> None:
        async def again(*_: object) -> None:
            with suppress(OSError):
                await self._sandbox.put(path, data, **options)

        async def recorded(result: hab.Json) -> OSError | None:
            if self._files.is_lazy:
                await again()  # Checkpoints leave out the folders that a harness has for itself.
            return OSError(result["errno"], result["why"]) if "errno" in result else None

        async def live() -> OSError | None:
            await self._sandbox.put(path, data, **options)
            return None

        if error := await self._answer(("put", path, _sha256(data)), recorded, again, live):
            raise error

    async def get(self, path: str, **options: Any) -> bytes | None:
        async def recorded(result: hab.Json) -> bytes | None:
            if "sha256" not in result:
                return None
            if result.get("pieces") is not None:
                return self._read(result["pieces"])
            versions = (each.files.get(path) for each in self._files.recorded.taken.values())
            for file in (file for file in versions if file and file.pieces and file.size == result["bytes"]):
                if _sha256(data := self._files.recorded.content(file)) == result["sha256"]:
                    return data
            for _ in ("as the task has it", "as the last commands make it"):
                if _sha256(found := await self._sandbox.get(path, **options)) == result["sha256"]:
                    return found
                await self._files.catch_up()
            raise _NotKept

        async def again(operation: Operation, old: bytes | None) -> None:
            new = _sha256(hab.redact(await self._sandbox.get(path, **options)))
            if new != _sha256(hab.redact(old)):
                self._findings.add("output", operation.place, str(new), f"The file that was read differs: {path}.")

        return await self._answer(("get", path, None), recorded, again, lambda: self._sandbox.get(path, **options))

    async def _answer[T](
        self,
        key: Key,
        recorded: Callable[[hab.Json], Awaitable[T]],
        again: Callable[[Operation, T], Awaitable[None]],
        live: Callable[[], Awaitable[T]],
    ) -> T:
        """`recorded` reads the result from its line. `again` runs it to compare, and `live` for its result."""
        operation = self._unused[key].popleft() if self._unused.get(key) else None
        if operation is None:
            is_past_record = not any(left for (kind, *_), left in self._unused.items() if kind != "put")
            if is_past_record and self._end_if_out_of_time():
                await asyncio.Future()  # The harness is cancelled here, as it was the first time.
            # What a new `put` does shows in the files, and the harness learns nothing from it.
            if key[0] != "put" and self._note_new(
                why := "The harness ran or read something that is not in the record."
            ):
                self._findings.add("output", f"new at step {self._findings.step}", repr(key), why)
        elif operation.result is None:
            pass  # It was cancelled, or ended by the time limit, and will be again.
        elif not self._is_in_prefix(operation):
            await self._fork()
        else:
            try:
                result = await recorded(operation.result)
            except _NotKept:
                self._note_new("A command's output or a file was too large to keep, so it was made again.")
            else:
                if not self._files.skip(operation, lambda: again(operation, result)):
                    await again(operation, result)
                await self._turns.take(operation)
                return result
        await self._files.catch_up()
        return await live()

    def _note_new(self, why: str) -> bool:
        """The harness is about to get a result that is not from the record. Returns whether that matters yet."""
        if not self._files.has_forked:
            self.is_exact = False
            self._turns.end()
            self._findings.not_restored(why)
        return not self._files.has_forked

    def _is_in_prefix(self, operation: Operation) -> bool:
        fork_call = self._files.fork_call
        return operation.result is not None and (fork_call is None or operation.before_call <= fork_call)

    async def _output(self, result: hab.Json) -> hab.Output:
        if not result.get("is_kept"):
            raise _NotKept
        text = self._read(result["pieces"]).decode() if "pieces" in result else result["output"]
        return hab.Output(text, result["code"], result.get("timed_out", False), result.get("omitted", 0))

    def _read(self, pieces: Sequence[str]) -> bytes:
        data = bytearray()
        for piece in self._files.recorded.archive.read(pieces):
            data += piece
            self._room -= len(piece)
            if self._room < 0:  # A forged line can name one piece a million times.
                raise _NotKept
        return bytes(data)

    def _compare(self, operation: Operation, recorded: str, replayed: str) -> None:
        self._findings.compare("output", operation.place, "A command's output", recorded, replayed)


class _NotKept(Exception):
    """The record lacks an operation's result."""


def _printed(output: hab.Output, lines: Sequence[str] = ()) -> str:
    ending = "[timed out]" if output.timed_out else f"[exit status {output.exit_code}]" if output.exit_code else ""
    return "\n".join([*lines, output.text + ending])


def _sha256(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()
