"""The sandbox as a harness gets it: every command and file transfer goes into the journal, with its result."""

import asyncio
import hashlib
import itertools
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import hab
from hab.record.checkpoints import PIECE_BYTES
from hab.record.journal import Journal
from hab.record.variants import short_hash
from hab_engine.agent.clock import AgentClock
from hab_engine.checkpoints.store import Store

#: An output up to this long is usually what the model is sent, and the journal writes equal texts once. A longer one
#: is compressed in the checkpoints' archive, and the journal has its start.
_INLINE_CHARS, _START_CHARS = 16_000, 400
#: Of one attempt. A branch runs a command again if its result was not kept.
MAX_STORED_CHARS = 64 << 20


class LoggedSandbox:
    """Wraps a sandbox. Environment variables are left out of the journal, since they may hold tokens."""

    def __init__(self, sandbox: hab.Sandbox, journal: Journal, clock: AgentClock, store: Store) -> None:
        #: For a harness that works through Harbor's environment, whose commands do not pass this way.
        self.clock = clock
        self._sandbox = sandbox
        self._journal = journal
        self._store = store
        self._numbers = itertools.count(1)
        self._room = MAX_STORED_CHARS
        self._is_agent_inside = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)

    async def expose(self, port: int) -> int:
        """What calls the host from inside must run again in a branch, so its results need not be kept."""
        self._is_agent_inside = True
        self._journal.write("expose", {"at": _now()})
        return await self._sandbox.expose(port)

    async def run(self, command: str, **options: Any) -> hab.Output:
        return await self._logged(command, options.get("env"), None, lambda: self._sandbox.run(command, **options))

    async def stream(self, command: str, on_line: Callable[[str], None], **options: Any) -> hab.Output:
        lines, size = list[str](), 0

        def keep(line: str) -> None:
            nonlocal size
            if size <= MAX_STORED_CHARS and not self._is_agent_inside:
                lines.append(f"{line}\n")
                size += len(line) + 1
            on_line(line)

        env = options.get("env")
        return await self._logged(command, env, lines, lambda: self._sandbox.stream(command, keep, **options))

    async def put(self, path: str, data: bytes, **options: Any) -> None:
        line = {"path": path, **_described(data)}
        try:
            await self._sandbox.put(path, data, **options)
        except OSError as error:
            self._journal.write("put", {"at": _now(), **line, "errno": error.errno or 0, "why": error.strerror})
            raise
        self._journal.write("put", {"at": _now(), **line})

    async def get(self, path: str, **options: Any) -> bytes | None:
        data = await self._sandbox.get(path, **options)
        line = {"at": _now(), "path": path, **({} if data is None else _described(data))}
        # A larger file is looked for in the task and the checkpoints, so that it is not stored twice.
        if data is not None and len(data) <= PIECE_BYTES and not self._is_agent_inside:
            line["pieces"] = await self._stored(data)
        self._journal.write("get", line)
        return data

    async def _logged(
        self,
        command: str,
        env: Mapping[str, str] | None,
        lines: list[str] | None,
        run: Callable[[], Awaitable[hab.Output]],
    ) -> hab.Output:
        number = next(self._numbers)
        given = {"env": env_hash(env), "is_stream": lines is not None}
        self._journal.write("command", {"number": number, "at": _now(), "text": command, **_set(given)})
        output = await run()
        ending = {"number": number, "at": _now(), "code": output.exit_code, "chars": len(output.text)}
        # Redact before truncating, since the cut could fall inside a key.
        text, kept = hab.redact(output.text), dict[str, object]()
        if not self._is_agent_inside:
            texts = {"pieces": text * (len(text) > _INLINE_CHARS), "lines": "".join(lines or ())}
            kept = {name: await self._stored(each.encode(errors="replace")) for name, each in texts.items() if each}
            kept["is_kept"] = None not in kept.values()
        shown = text if kept and len(text) <= _INLINE_CHARS else text[:_START_CHARS]
        extras = {"timed_out": output.timed_out, "omitted": output.omitted, **kept}
        self._journal.write("exit", {**ending, "output": shown, **_set(extras)})
        return output

    async def _stored(self, data: bytes) -> tuple[str, ...] | None:
        if len(data) > self._room:
            return None
        self._room -= len(data)
        with self.clock.paused():
            return await asyncio.to_thread(lambda: self._store.add(hab.redact(data)))


def env_hash(env: Mapping[str, str] | None) -> str | None:
    """Tells apart commands that differ only in their variables."""
    return short_hash(hab.redact(sorted(env.items()))) if env else None


def _described(data: bytes) -> hab.Json:
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _set(fields: hab.Json) -> hab.Json:
    return {name: value for name, value in fields.items() if value}


def _now() -> float:
    return round(time.time(), 3)
