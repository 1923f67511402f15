"""A file on the web that is fetched once and then read from the cache."""

import hashlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from attrs import frozen

import hab
from hab.files.downloads.cache import cache_folder, write


@frozen
class Download:
    """A file's address, and its checksum if that is known. With `HAB_MIRROR` set, the mirror is asked instead."""

    url: str
    sha256: str | None = None

    def path(self) -> Path:
        """The cached copy, which is fetched again if it has been deleted or changed.

        Raises `Fault` in an outage, and `HabError` if the host lacks the file or has another one.
        """
        name = Path(urlsplit(self.url).path).name
        pinned = self.sha256 and self.sha256.lower()
        path = cache_folder("downloads", name, self.url, pinned or "") / name
        if not _is_intact(path, pinned):
            from hab.files.downloads.whole import get_whole

            data = get_whole(self.url, pinned)
            if not pinned:
                write(_checksum_file(path), hashlib.sha256(data).hexdigest().encode(), sync=True)
            write(path, data, sync=True)
        return path


def _checksum_file(path: Path) -> Path:
    """Where a file with no pinned checksum keeps the one that it arrived with."""
    return path.with_name(f"{path.name}.sha256")


def _is_intact(path: Path, pinned: str | None) -> bool:
    try:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        if pinned:
            return digest == pinned
        if (stored := _checksum_file(path)).exists():
            return stored.read_bytes() == digest.encode()
    except OSError:
        return False
    # Older caches have no checksum files. They must work offline, and may be read-only.
    with suppress(hab.Fault):
        write(stored, digest.encode())
    return True
