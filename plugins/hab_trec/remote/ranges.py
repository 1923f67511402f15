"""Reading parts of a large file in few requests."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import aiohttp

import hab
from hab.files.web import DownloadHost, Retryable, display_url, read_body, with_retries

#: A half-open range of bytes.
type Span = tuple[int, int]
#: Where some bytes begin, and the bytes.
type _Piece = tuple[int, bytes]

REQUEST_BYTES = 1 << 20
#: Apache allows 200 by default.
_MAX_RANGES_PER_REQUEST = 64
_PROBE_TRIES = 2
#: About what the headers of one more range cost.
_FREE_GAP = 256
_MAX_GAP = 64 << 10
#: Without multi-range requests, gaps are downloaded too, to get down to this many requests per file.
_TARGET_REQUESTS = 2000
#: The statuses with which hosts refuse several ranges.
_REFUSALS = (400, 403, 404, 405, 406, 413, 416, 422, 431, 501)
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18})")
_PART = re.compile(rb"content-range: *%s *\r\n(?:[^\r\n]+\r\n)*\r\n" % _CONTENT_RANGE.pattern.encode(), re.IGNORECASE)
_RANGES_FIX = "Download the zips into a folder and set HAB_MIRROR to that, or use a server that serves byte ranges."


def plan(spans: Sequence[Span], *, multi_range: bool) -> list[list[Span]]:
    """Requests that cover these sorted spans. With `multi_range`, a request may hold several ranges."""
    gaps = sorted((after[0] - before[1] for before, after in pairwise(spans)), reverse=True)
    needed = 0 if multi_range or len(gaps) < _TARGET_REQUESTS else gaps[_TARGET_REQUESTS - 1]
    widest = min(max(needed, _FREE_GAP), _MAX_GAP)
    requests: list[list[Span]] = []
    size = 0
    for start, end in spans:
        last = requests[-1][-1] if requests else None
        if last and start - last[1] <= widest and size + end - last[1] <= REQUEST_BYTES:
            requests[-1][-1] = (last[0], max(end, last[1]))
            size += max(0, end - last[1])
        elif (
            last and multi_range and len(requests[-1]) < _MAX_RANGES_PER_REQUEST and size + end - start <= REQUEST_BYTES
        ):
            requests[-1].append((start, end))
            size += end - start
        else:
            requests.append([(start, end)])
            size = end - start
    return requests


def bytes_of(pieces: Sequence[_Piece], span: Span) -> bytes:
    """The bytes of a span, or no bytes if no piece covers it."""
    start, end = span
    return next((data[start - at : end - at] for at, data in pieces if at <= start and end <= at + len(data)), b"")


class LocalFile:
    """A file in a mirror that is a folder."""

    def __init__(self, place: Path) -> None:
        self.place = place

    async def size(self) -> int:
        return self.place.stat().st_size

    async def accepts_multi_range(self, size: int) -> bool:
        return True

    async def read(self, spans: Sequence[Span]) -> list[_Piece]:
        with self.place.open("rb") as file:
            return [(start, os.pread(file.fileno(), end - start, start)) for start, end in spans]


class WebFile:
    """A file on a host that serves byte ranges. Callers must verify the bytes."""

    def __init__(self, place: str, host: DownloadHost) -> None:
        self.place = place
        self._host = host
        self._multi_range = True

    async def size(self) -> int:
        # A suffix range would save this request, but some hosts answer one with 501.
        async def attempt() -> int:
            async with self._host.get(self.place, "0-0") as response:
                _, _, size = await self._range_of(response)
                await read_body(response, 2)
                return size

        return await with_retries(self.place, attempt)

    async def accepts_multi_range(self, size: int) -> bool:
        """Whether one request may hold several ranges.

        Probes with a small request, since a host that refuses may send the whole file. A host that cannot parse the
        header may also return an error or drop the connection.
        """
        for _ in range(_PROBE_TRIES):
            with suppress(Retryable):
                await self._read_many([(0, 1), (size - 1, size)])
                return self._multi_range
        return False

    async def read(self, spans: Sequence[Span]) -> list[_Piece]:
        """The bytes of the spans, except those past the end of the file."""
        pieces = (
            await with_retries(self.place, lambda: self._read_many(spans))
            if self._multi_range and len(spans) > 1
            else []
        )
        for span in spans:
            if not any(at <= span[0] and span[1] <= at + len(data) for at, data in pieces):
                pieces += await self._read_one(*span)
        return pieces

    async def _read_one(self, start: int, end: int) -> list[_Piece]:
        async def attempt() -> list[_Piece]:
            async with self._host.get(self.place, f"{start}-{end - 1}", allow=[416]) as response:
                if response.status == 416:
                    return []
                first, last, _ = await self._range_of(response)
                data = await read_body(response, end - start + 1)
                if first != start or len(data) != last + 1 - first:
                    raise Retryable("the host sent other bytes than were asked for")
                return [(first, data)]

        return await with_retries(self.place, attempt)

    async def _read_many(self, spans: Sequence[Span]) -> list[_Piece]:
        ranges = ",".join(f"{start}-{end - 1}" for start, end in spans)
        async with self._host.get(self.place, ranges, allow=_REFUSALS) as response:
            if response.status != 206 or response.content_type != "multipart/byteranges":
                self._multi_range = False
                return []
            body = await read_body(response, sum(end - start + 4 * _FREE_GAP for start, end in spans))
        pieces, position = [], 0
        while part := _PART.search(body, position):
            position = part.end() + max(0, int(part[2]) + 1 - int(part[1]))
            pieces.append((int(part[1]), body[part.end() : position]))
        return pieces

    async def _range_of(self, response: aiohttp.ClientResponse) -> tuple[int, int, int]:
        if response.status == 200:
            if await read_body(response, 2) != b"PK":
                raise Retryable("the host sent a web page, not the zip")
            raise hab.HabError(f"{display_url(self.place)} ignores Range and sends the whole file.", _RANGES_FIX)
        found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
        if not found:
            raise hab.HabError(f"{display_url(self.place)} sends a part with no usable Content-Range.", _RANGES_FIX)
        return int(found[1]), int(found[2]), int(found[3])


def open_file(place: str | Path, host: DownloadHost) -> LocalFile | WebFile:
    return LocalFile(place) if isinstance(place, Path) else WebFile(place, host)
