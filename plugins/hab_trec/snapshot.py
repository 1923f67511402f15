"""A snapshot: trial records published in large zips on the web, and the cache of those that were fetched."""

import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import hab
from hab.files.downloads import cache_folder, disk_faults, write_cached
from hab.terminal import say
from hab_matching.ids import is_trial_id

_CRC_BYTES = 4


def record_name(trial: str) -> str:
    """Where in its snapshot's cache a trial's record is."""
    return f"trials/{trial}.record"


class SnapshotCache:
    """Named byte strings, one per file. Each file ends in a CRC, so that a corrupt file counts as missing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    # A build looks up tens of thousands of records, and pathlib and file objects would double the cost of each.
    def get(self, name: str) -> bytes | None:
        try:
            file = os.open(f"{self.folder}/{name}", os.O_RDONLY)
            try:
                data = os.read(file, max(0, os.fstat(file).st_size - _CRC_BYTES))
                return data if os.read(file, _CRC_BYTES) == _crc(name, data) else None
            finally:
                os.close(file)
        except OSError:
            return None

    def put(self, name: str, data: bytes) -> None:
        write_cached(self.folder / name, data + _crc(name, data))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One writer at a time, so that processes neither fetch a record twice nor exceed the connection limit."""
        import filelock

        lock = filelock.FileLock(self.folder / "lock")
        with disk_faults(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=2)
            except filelock.Timeout:
                say(f"Waiting for another hab process, which is filling {self.folder}")
                lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _crc(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(_CRC_BYTES)


class Snapshot:
    """One trial can have different text in two snapshots, so each snapshot has a separate cache."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = tuple(urls)
        shared = os.path.commonprefix([url.rpartition("/")[2] for url in urls])  # noqa: RUF071 - names, not paths
        self._label = shared.rpartition(".")[0]
        self._absent: set[str] = set()

    def __str__(self) -> str:
        return f"the snapshot {self._label}".strip()

    def fetch(self, ids: Collection[str]) -> set[str]:
        """Cache these records, replace any that are corrupt, and return the ids that have a record."""
        cache, trials = self._cache(), self._candidates(ids)
        self._download(cache, {trial for trial in trials if cache.get(record_name(trial)) is None})
        return set(trials) - self._absent

    def read(self, ids: Collection[str]) -> dict[str, bytes]:
        cache = self._cache()
        records = {trial: cache.get(record_name(trial)) for trial in self._candidates(ids)}
        missing = {trial for trial, record in records.items() if record is None}
        self._download(cache, missing)
        for trial in missing - self._absent:
            records[trial] = cache.get(record_name(trial))
            if records[trial] is None:
                raise hab.Fault(hab.Ending.DISK, f"{trial} vanished from {cache.folder}. Run the command again.")
        return {trial: record for trial, record in records.items() if record is not None}

    def _cache(self) -> SnapshotCache:
        return SnapshotCache(cache_folder("corpus", self._label, *self._urls))

    def _candidates(self, ids: Collection[str]) -> list[str]:
        return [trial for trial in ids if is_trial_id(trial) and trial not in self._absent]

    def _download(self, cache: SnapshotCache, trials: set[str]) -> None:
        if not trials:
            return
        from hab.files.web import with_host
        from hab_trec.remote.fetch import Fetch

        # A cache that is shared read-only can still say which trials are absent.
        with nullcontext() if cache.folder.exists() and not os.access(cache.folder, os.W_OK) else cache.locked():
            if missing := {trial for trial in trials if cache.get(record_name(trial)) is None}:
                self._absent |= with_host(lambda host: Fetch(self._urls, cache, host).run(missing))
