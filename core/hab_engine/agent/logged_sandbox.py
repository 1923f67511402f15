"""The sandbox as a harness gets it: every command and file transfer goes into the journal."""

import hashlib
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Any

import hab
from hab.record.journal import Journal
from hab_engine.agent.clock import AgentClock

#: The requests record what the model saw, so the start of each output is enough here.
_OUTPUT_CHARS = 400


class LoggedSandbox:
    """Wraps a sandbox. Environment variables are left out of the journal, since they may hold tokens."""

    def __init__(self, sandbox: hab.Sandbox, journal: Journal, clock: AgentClock) -> None:
        #: For a harness that works through Harbor's environment, whose commands do not pass this way.
        self.clock = clock
        self._sandbox = sandbox
        self._journal = journal
        self._numbers = itertools.count(1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)

    async def run(self, command: str, **options: Any) -> hab.Output:
        return await self._logged(command, lambda: self._sandbox.run(command, **options))

    async def stream(self, command: str, on_line: Callable[[str], None], **options: Any) -> hab.Output:
        return await self._logged(command, lambda: self._sandbox.stream(command, on_line, **options))

    async def put(self, path: str, data: bytes, **options: Any) -> None:
        await self._sandbox.put(path, data, **options)
        self._log_transfer("put", path, data)

    async def get(self, path: str, **options: Any) -> bytes | None:
        data = await self._sandbox.get(path, **options)
        self._log_transfer("get", path, data)
        return data

    async def _logged(self, command: str, run: Callable[[], Awaitable[hab.Output]]) -> hab.Output:
        number = next(self._numbers)
        self._journal.write("command", {"number": number, "at": round(time.time(), 3), "text": command})
        output = await run()
        # Redact before truncating, since the cut could fall inside a key.
        ending = {"number": number, "at": round(time.time(), 3), "code": output.exit_code, "chars": len(output.text)}
        ending |= {"timed_out": True} if output.timed_out else {}
        self._journal.write("exit", {**ending, "output": hab.redact(output.text)[:_OUTPUT_CHARS]})
        return output

    def _log_transfer(self, kind: str, path: str, data: bytes | None) -> None:
        found = {} if data is None else {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        self._journal.write(kind, {"at": round(time.time(), 3), "path": path, **found})
