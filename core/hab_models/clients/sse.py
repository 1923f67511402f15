"""Reading and writing a stream of server-sent events."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

import hab
from hab_models.clients.dialect import DONE

#: Reading a stream yields to the event loop at least this often.
_YIELD_EVERY_SEC = 0.005


def write_event(event: hab.Json) -> bytes:
    name = f"event: {event['type']}\n" if str(event.get("type", "\n")).isprintable() else ""
    return f"{name}data: {'[DONE]' if event is DONE else json.dumps(event)}\n\n".encode()


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[hab.Json]:
    """The JSON object of each event that has data."""
    data: list[bytes] = []
    yield_at = time.monotonic() + _YIELD_EVERY_SEC
    async for lines in _lines(chunks):
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif data and line in (b"", b"\r"):
                if text := b"\n".join(data).strip():
                    yield DONE if text == b"[DONE]" else {**json.loads(text)}
                data = []
                if time.monotonic() > yield_at:
                    await asyncio.sleep(0)
                    yield_at = time.monotonic() + _YIELD_EVERY_SEC


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    # Not `aiter_lines`, which also splits at the Unicode separators that JSON strings may hold.
    partial: list[bytes] = []
    async for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        if ended:
            ended[0], partial = b"".join([*partial, ended[0]]), []
            yield ended
        partial.append(rest)
    yield [b"".join(partial), b""]
