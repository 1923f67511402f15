"""Where downloads are kept. Files appear whole or not at all, so readers need no lock."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import hab
from hab.cache import use
from hab.files import home, write_atomic

_FORMAT = "v1"


def cache_folder(kind: str, label: str, *identity: str) -> Path:
    """A folder that is the same for the same `identity`. The label is for people."""
    digest = hashlib.sha256("\n".join(identity).encode()).hexdigest()[:12]
    return use(home() / kind / _FORMAT / "-".join([*re.findall(r"\w+", label), digest]))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "Make room, or set HAB_HOME to another folder. What has arrived is kept."
        raise hab.Fault(hab.Ending.DISK, f"Cannot write {path}: {error.strerror}. {advice}") from error


def write(path: Path, data: bytes, *, sync: bool = False) -> None:
    with writing(path):
        write_atomic(path, data, sync=sync)
