"""The cache as a list of things that can each be removed whole."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from attrs import frozen

import hab
from hab.cache import last_used, unless_in_use
from hab.files import home

_REMOVED = ".removed"


@frozen
class Kind:
    """A kind of entry. `pattern` finds its entries under the cache."""

    name: str
    pattern: str = ""
    needs_network: bool = True

    @property
    def is_known(self) -> bool:
        return bool(self.pattern)

    @property
    def removed_by(self) -> str:
        return f"hab cache prune{' --all' if self.needs_network else ''}" if self.is_known else "you"


_KINDS = (
    Kind("unpacked task data", "sandbox/v1/data/[!.]*", needs_network=False),
    Kind("task files that runs share", "task-files/" + "[0-9a-f]" * 64, needs_network=False),
    Kind("indexes of your own records", "studies/v1/[!.]*", needs_network=False),
    Kind("agents' programs", "sandbox/v1/toolkits/[!.]*"),
    Kind("Python packages of tasks", "sandbox/v1/packages/[!.]*"),
    Kind("trial records", "corpus/v1/[!.]*"),
    Kind("downloads", "downloads/v1/[!.]*"),
)


@frozen
class Entry:
    """A file or folder of the cache. A file is in use while a run's folder has a link to it."""

    kind: Kind
    path: Path
    size: int
    unused_days: float
    is_in_use: bool

    def remove(self) -> bool:
        """Returns False if a command has begun to use it. It is moved first, so that nobody finds half of it."""
        (aside := home() / _REMOVED).mkdir(exist_ok=True)
        with unless_in_use(self.path) as is_free, suppress(FileNotFoundError):
            if is_free:
                self.path.rename(aside / f"{time.time_ns()}")
        for parent, _, _ in aside.walk():
            with suppress(OSError):  # A task's data may have folders that are read-only.
                parent.chmod(0o700)
        shutil.rmtree(aside, ignore_errors=True)
        return is_free

    def to_json(self) -> hab.Json:
        facts = {"bytes": self.size, "unused_days": round(self.unused_days, 2), "in_use": self.is_in_use}
        return {"kind": self.kind.name, "path": str(self.path), **facts}


def scan() -> list[Entry]:
    """Every entry, largest first. What `hab` does not know, such as a plugin's folder, is listed and never removed."""
    known = {kind.pattern.partition("/")[0] for kind in _KINDS}
    paths = [(kind, path) for kind in _KINDS for path in home().glob(kind.pattern)]
    paths += [(Kind(path.name), path) for path in home().glob("[!.]*") if path.name not in known]
    entries = []
    for kind, path in paths:
        with suppress(FileNotFoundError):
            with unless_in_use(path) as is_free:
                status = path.lstat()
            is_in_use = not is_free or (path.is_file() and status.st_nlink > 1)
            entries.append(Entry(kind, path, _size(path), max(time.time() - last_used(path), 0) / 86_400, is_in_use))
    return sorted(entries, key=lambda entry: -entry.size)


def _size(path: Path) -> int:
    total = 0
    for each in (path, *(parent / name for parent, _, names in path.walk() for name in names)):
        with suppress(OSError):
            total += each.lstat().st_blocks * 512
    return total
