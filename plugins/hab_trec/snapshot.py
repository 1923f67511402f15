"""Trial records that are published in large zips on the web, of which a task needs a few hundred."""

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext

import hab
from hab.files.downloads import cache_folder
from hab_matching.cohorts.ids import TRIAL_ID
from hab_trec.cache import SnapshotCache, record_name


class Snapshot:
    """One trial can have different text in two snapshots, so each has a cache of its own."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = tuple(urls)
        shared = os.path.commonprefix([url.rpartition("/")[2] for url in urls])  # noqa: RUF071 - names, not paths
        self._label = shared.rpartition(".")[0]
        self._absent: set[str] = set()

    def __str__(self) -> str:
        return f"the snapshot {self._label}".strip()

    def fetch(self, ids: Collection[str]) -> set[str]:
        """Cache these records, replace any that are damaged, and return the ids that have one."""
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
        return [trial for trial in ids if TRIAL_ID.fullmatch(trial) and trial.isupper() and trial not in self._absent]

    def _download(self, cache: SnapshotCache, trials: set[str]) -> None:
        if not trials:
            return
        from hab.files.web import with_host
        from hab_trec.remote.fetch import Fetch

        # A cache that is shared read-only can still say which trials are absent.
        with nullcontext() if cache.folder.exists() and not os.access(cache.folder, os.W_OK) else cache.locked():
            if missing := {trial for trial in trials if cache.get(record_name(trial)) is None}:
                self._absent |= with_host(lambda host: Fetch(self._urls, cache, host).run(missing))
