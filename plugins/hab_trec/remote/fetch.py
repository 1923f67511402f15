"""One fetch from a snapshot: read each zip's directory, find the wanted trials, and download their records."""

import bisect
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import hab
from hab.files import web
from hab.files.web import (
    DownloadHost,
    Retryable,
    base_name,
    display_url,
    gather_or_cancel,
    mirrored,
    outage,
    with_retries,
)
from hab.terminal import count, progress, say
from hab_trec.remote.ranges import REQUEST_BYTES, LocalFile, Span, WebFile, bytes_of, open_file, plan
from hab_trec.remote.zips import MAX_DIRECTORY_BYTES, MAX_TAIL_BYTES, Directory, Member, directory_span
from hab_trec.snapshot import SnapshotCache, record_name

#: After this many failures of one record, suspect the zip's directory instead of the connection.
_TRIES_BEFORE_DOUBT = 4
#: For fewer records than this, do not probe whether the host accepts several ranges in one request.
_MIN_RECORDS_TO_PROBE = 32
_USUAL_TAIL_BYTES = 256


class Fetch:
    """Gets records from a snapshot's zips into its cache."""

    def __init__(self, urls: Sequence[str], cache: SnapshotCache, host: DownloadHost) -> None:
        self._urls = urls
        self._cache = cache
        self._host = host
        self._directories: dict[str, Directory] = {}
        self._doubted: set[str] = set()
        self._multi_range: bool | None = None

    async def run(self, trials: Collection[str]) -> set[str]:
        """Put these trials in the cache, and return those that the snapshot is confirmed to lack."""
        await self._load_directories()
        wanted = set(trials)
        while True:
            found = self._find(wanted)
            absent = wanted.difference(*found.values())
            if absent and (unsure := [url for url, directory in self._directories.items() if not directory.confirmed]):
                say(f"Checking that the snapshot really lacks {count(len(absent), 'trial')}")
                await gather_or_cancel(map(self._read_again, unsure))
            elif wanted == absent or await self._download(found, wanted):
                return absent

    def _file(self, url: str) -> LocalFile | WebFile:
        return open_file(mirrored(url), self._host)

    async def _load_directories(self) -> None:
        for url in self._urls:
            if stored := self._cache.get(self._directory_name(url)):
                self._directories[url] = Directory.load(stored)
        if files := {url: self._file(url) for url in self._urls if url not in self._directories}:
            say(f"Reading the directories of {count(len(files), 'zip')}, once for this cache")
            with progress("Directories", len(files)) as advance:

                async def read(url: str) -> None:
                    self._keep_directory(url, await read_directory(files[url]))
                    advance(1)

                await gather_or_cancel(map(read, files))

    def _keep_directory(self, url: str, directory: Directory) -> None:
        self._cache.put(self._directory_name(url), directory.dump())
        self._directories[url] = directory

    def _directory_name(self, url: str) -> str:
        return f"directories/{self._urls.index(url)}"

    def _find(self, trials: set[str]) -> dict[str, dict[str, Member]]:
        found: dict[str, dict[str, Member]] = {}
        for url in self._urls:
            found[url] = self._directories[url].find(trials.difference(*found.values()))
        return found

    async def _download(self, found: dict[str, dict[str, Member]], wanted: set[str]) -> bool:
        """Remove each downloaded trial from `wanted`. False if a directory was read again, so `found` is stale."""
        total = sum(map(len, found.values()))
        megabytes = sum(member.packed_size for in_zip in found.values() for member in in_zip.values()) / 1e6
        say(f"Fetching {count(total, 'trial record')} ({megabytes:,.1f} MB) into {self._cache.folder}")
        with progress("Trial records", total) as advance:

            def keep(trial: str, record: bytes) -> None:
                self._cache.put(record_name(trial), record)
                wanted.discard(trial)
                advance(1)

            for url, members in found.items():
                if members and not await self._download_from(url, members.values(), keep):
                    return False
        return True

    async def _download_from(self, url: str, members: Collection[Member], keep: Callable[[str, bytes], None]) -> bool:
        file = self._file(url)
        if self._multi_range is None and len(members) >= _MIN_RECORDS_TO_PROBE:
            self._multi_range = await file.accepts_multi_range(self._directories[url].zip_size)
        tries = web.TRIES if url in self._doubted else _TRIES_BEFORE_DOUBT
        try:
            await read_members(file, members, keep, multi_range=bool(self._multi_range), tries=tries)
        except Retryable as error:
            if url in self._doubted:
                raise outage(file.place, str(error)) from error
            say(f"{error}: reading the directory of {base_name(url)} again")
            self._doubted.add(url)
            await self._read_again(url)
            return False
        return True

    async def _read_again(self, url: str) -> None:
        """Read a directory again to confirm it. Refuses to mix two versions of the zip in the cache."""
        file, old = self._file(url), self._directories[url]
        new = await read_directory(file, old)
        if new.entries != old.entries:
            cached = old.find({path.stem for path in self._cache.folder.glob(record_name("*"))})
            now = new.find(cached)
            for trial, member in cached.items():
                record = self._cache.get(record_name(trial))
                if record and zlib.crc32(record) == member.crc and (trial not in now or now[trial].crc != member.crc):
                    raise hab.HabError(
                        f"{display_url(file.place)} has changed: its record of {trial} is not the one fetched before.",
                        f"Set HAB_MIRROR to the original. To use the new zip, delete {self._cache.folder}.",
                    )
        self._keep_directory(url, new)


async def read_directory(file: LocalFile | WebFile, earlier: Directory | None = None) -> Directory:
    """Read a zip's directory. After an error, or given an `earlier` reading, read each part until two copies agree."""

    async def attempt() -> Directory:
        nonlocal earlier
        size = await file.size()
        start, end = await _find_directory(file, size)
        known = [(earlier.start, earlier.entries)] if earlier and earlier.zip_size == size else []
        spans = [(at, min(at + REQUEST_BYTES, end)) for at in range(start, end, REQUEST_BYTES)]
        parts = await gather_or_cancel(
            _read_confirmed(file, span, bytes_of(known, span)) if earlier else _read(file, span) for span in spans
        )
        earlier = Directory(size, start, earlier is not None, b"".join(parts))
        if len(earlier.entries) != end - start:
            raise Retryable("the zip changed while it was read")
        earlier.find(())
        return earlier

    return await with_retries(file.place, attempt)


async def _find_directory(file: LocalFile | WebFile, size: int) -> Span:
    for length in (_USUAL_TAIL_BYTES, MAX_TAIL_BYTES):
        if span := directory_span(await _read(file, (max(0, size - length), size)), size):
            if span[1] - span[0] > MAX_DIRECTORY_BYTES:
                limit = f"{MAX_DIRECTORY_BYTES >> 20} MiB"
                raise hab.HabError(
                    f"The directory of {display_url(file.place)} is over the limit of {limit}.", "Split the zip."
                )
            return span
    raise Retryable("it is not a zip, or it is cut short")


async def _read(file: LocalFile | WebFile, span: Span) -> bytes:
    return bytes_of(await file.read([span]), span)


async def _read_confirmed(file: LocalFile | WebFile, span: Span, known: bytes) -> bytes:
    copies = [known] if known else []
    for _ in range(web.TRIES):
        if (copy := await _read(file, span)) in copies:
            return copy
        copies.append(copy)
    raise Retryable("no two readings of the zip's directory agree")


async def read_members(
    file: LocalFile | WebFile,
    members: Iterable[Member],
    keep: Callable[[str, bytes], None],
    *,
    multi_range: bool,
    tries: int,
) -> None:
    """Hand each checked record to `keep` as it arrives. Raises `Retryable` once a record has failed `tries` times."""

    async def work(requests: Iterator[tuple[list[Span], Sequence[Member]]], tries_left: int) -> None:
        for spans, wanted in requests:
            pieces = await file.read(spans)
            failed = []
            for member in wanted:
                try:
                    keep(member.trial, member.unpack(bytes_of(pieces, member.span)))
                except Retryable:
                    if tries_left == 1:
                        raise
                    failed.append(member)
            await work(_requests(failed, multi_range), tries_left - 1)

    requests = _requests(sorted(members, key=lambda member: member.span), multi_range)
    await gather_or_cancel(work(requests, tries) for _ in range(web.CONNECTIONS))


def _requests(members: Sequence[Member], multi_range: bool) -> Iterator[tuple[list[Span], Sequence[Member]]]:
    spans = [member.span for member in members]
    done = 0
    for request in plan(spans, multi_range=multi_range):
        first, done = done, bisect.bisect_left(spans, (request[-1][1], 0))
        yield request, members[first:done]
