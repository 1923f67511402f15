"""Files that are downloaded once and then read from the cache. Cache writes are atomic, so readers need no lock."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from attrs import frozen

import hab
from hab.cache import use
from hab.files import home, write_atomic

_FORMAT = "v1"


@frozen
class Download:
    """A file's URL, and its checksum if known. With `HAB_MIRROR` set, the file comes from the mirror instead."""

    url: str
    sha256: str | None = None

    def path(self) -> Path:
        """The cached copy, which is fetched again if it has been deleted or changed.

        Raises `Fault` in an outage, and `HabError` if the host lacks the file or serves a different file.
        """
        name = Path(urlsplit(self.url).path).name
        pinned = self.sha256 and self.sha256.lower()
        path = cache_folder("downloads", name, self.url, pinned or "") / name
        if not _is_intact(path, pinned):
            from hab.files.web import get_file

            data = get_file(self.url, pinned)
            if not pinned:
                write_cached(_checksum_file(path), hashlib.sha256(data).hexdigest().encode(), sync=True)
            write_cached(path, data, sync=True)
        return path


def _checksum_file(path: Path) -> Path:
    """Where the checksum of an unpinned file is stored when it is downloaded."""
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
        write_cached(stored, digest.encode())
    return True


def cache_folder(kind: str, label: str, *identity: str) -> Path:
    """The cache folder for `identity`. The label only makes its name readable."""
    digest = hashlib.sha256("\n".join(identity).encode()).hexdigest()[:12]
    return use(home() / kind / _FORMAT / "-".join([*re.findall(r"\w+", label), digest]))


@contextmanager
def disk_faults(path: Path) -> Iterator[None]:
    """Turn an `OSError` from writing `path` in the cache into a `Fault`."""
    try:
        yield
    except OSError as error:
        advice = "Make room, or set HAB_HOME to another folder. What was downloaded is saved."
        raise hab.Fault(hab.Ending.DISK, f"Cannot write {path}: {error.strerror}. {advice}") from error


def write_cached(path: Path, data: bytes, *, sync: bool = False) -> None:
    with disk_faults(path):
        write_atomic(path, data, sync=sync)
