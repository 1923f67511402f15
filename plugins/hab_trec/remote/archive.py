"""One zip of a snapshot: reading its directory, and taking records out of it."""

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence

import hab
from hab.files import web
from hab.files.web import Retryable, display_url, gather_or_cancel, with_retries
from hab_trec.remote.ranges import REQUEST_BYTES, LocalFile, Span, WebFile, cut, plan
from hab_trec.remote.zips import LONGEST_TAIL, MAX_DIRECTORY_BYTES, Directory, Member, directory_span

_USUAL_TAIL = 256


async def read_directory(file: LocalFile | WebFile, earlier: Directory | None = None) -> Directory:
    """Read it once. Given an `earlier` reading, or after damage, read each part until two copies of it agree."""

    async def attempt() -> Directory:
        nonlocal earlier
        size = await file.size()
        start, end = await _find_directory(file, size)
        known = [(earlier.start, earlier.entries)] if earlier and earlier.zip_size == size else []
        spans = [(at, min(at + REQUEST_BYTES, end)) for at in range(start, end, REQUEST_BYTES)]
        parts = await gather_or_cancel(
            _agreed(file, span, cut(known, span)) if earlier else _read(file, span) for span in spans
        )
        earlier = Directory(size, start, earlier is not None, b"".join(parts))
        if len(earlier.entries) != end - start:
            raise Retryable("the zip changed while it was read")
        earlier.find(())
        return earlier

    return await with_retries(file.place, attempt)


async def _find_directory(file: LocalFile | WebFile, size: int) -> Span:
    for length in (_USUAL_TAIL, LONGEST_TAIL):
        if span := directory_span(await _read(file, (max(0, size - length), size)), size):
            if span[1] - span[0] > MAX_DIRECTORY_BYTES:
                limit = f"{MAX_DIRECTORY_BYTES >> 20} MiB"
                raise hab.HabError(
                    f"The directory of {display_url(file.place)} is over the limit of {limit}.", "Split the zip."
                )
            return span
    raise Retryable("it is not a zip, or it is cut short")


async def _read(file: LocalFile | WebFile, span: Span) -> bytes:
    return cut(await file.read([span]), span)


async def _agreed(file: LocalFile | WebFile, span: Span, known: bytes) -> bytes:
    copies = [known] if known else []
    for _ in range(web.TRIES):
        if (copy := await _read(file, span)) in copies:
            return copy
        copies.append(copy)
    raise Retryable("no two readings of the zip's directory agree")


async def read_members(
    file: LocalFile | WebFile, members: Iterable[Member], keep: Callable[[str, bytes], None], *, many: bool, tries: int
) -> None:
    """Hand each checked record to `keep` as it arrives. Raises `Retryable` once one has failed `tries` times."""

    async def work(requests: Iterator[tuple[list[Span], Sequence[Member]]], tries_left: int) -> None:
        for spans, wanted in requests:
            pieces = await file.read(spans)
            failed = []
            for member in wanted:
                try:
                    keep(member.trial, member.unpack(cut(pieces, member.span)))
                except Retryable:
                    if tries_left == 1:
                        raise
                    failed.append(member)
            await work(_requests(failed, many), tries_left - 1)

    requests = _requests(sorted(members, key=lambda member: member.span), many)
    await gather_or_cancel(work(requests, tries) for _ in range(web.CONNECTIONS))


def _requests(members: Sequence[Member], many: bool) -> Iterator[tuple[list[Span], Sequence[Member]]]:
    spans = [member.span for member in members]
    done = 0
    for request in plan(spans, many=many):
        first, done = done, bisect.bisect_left(spans, (request[-1][1], 0))
        yield request, members[first:done]
