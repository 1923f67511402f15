"""The cache of folders that sandboxes mount read-only: toolkits, Python packages and unpacked data."""

import functools
import hashlib
import math
import os
import platform
import re
import shutil
import stat
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from filelock import FileLock

import hab
from hab.cache import use
from hab.files import build_folder, home, write_atomic
from hab.terminal import say
from hab_toolkits import pip_install

_FORMAT = 1
#: A folder is verified on every use, except that a toolkit with this many files is verified at most once a minute.
_MANY_FILES, _TRUSTED_SEC = 2000, 60
_checked_at: dict[Path, float] = {}


def host_machine() -> str:
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(machine := platform.machine().lower(), machine)


def toolkit_folder(toolkit: hab.Toolkit, machine: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", toolkit.name, re.ASCII):
        raise hab.HabError(f"A toolkit cannot be named {toolkit.name!r}.", "Use letters, digits and hyphens.")
    if machine not in ("x86_64", "aarch64"):
        raise hab.HabError(f"{toolkit.name} has no build for {machine!r}.", "Use an x86_64 or aarch64 sandbox.")

    def install(folder: Path) -> None:
        say(f"Installing {toolkit.name} {toolkit.version} for Linux on {machine}, once.")
        try:
            toolkit.install(folder, machine)
        except hab.HabError:
            raise
        except Exception as error:
            raise hab.HabError(f"Cannot install {toolkit.name}: {error}", "Check the network and try again.") from error

    return _cached(f"toolkits/{toolkit.name}-{machine}-{_digest(toolkit.version)}", install)


def packages_folder(requirements: Sequence[str], machine: str | None = None) -> Path:
    """Packages for this version of Python, which is also a bubblewrap sandbox's. `machine` defaults to this one."""
    machine = machine or host_machine()

    def install(folder: Path) -> None:
        say(f"Installing {', '.join(requirements)} for the sandbox, once.")
        pip_install(folder, machine, requirements, python=sysconfig.get_python_version())

    interpreter = sysconfig.get_config_var("SOABI") + ("" if machine == host_machine() else f"-{machine}")
    return _cached(f"packages/{_digest(interpreter, *sorted(requirements))}", install)


def data_folder(archive: Path) -> Path:
    with archive.open("rb") as file:
        return unpack(key_of(archive), file)


def key_of(source: Path) -> str:
    """The cache key of a task's archive or of a cached folder, which is the same on every machine."""
    status = source.stat()
    if stat.S_ISDIR(status.st_mode):
        return source.relative_to(_root()).as_posix()
    return f"data/{_file_digest(source, status.st_ino, status.st_size, status.st_ctime_ns)}"


def unpack(key: str, archive: IO[bytes]) -> Path:
    return _cached(key, functools.partial(extract, archive))


def extract(archive: IO[bytes], folder: Path) -> None:
    """Files are created in the archive's order, so their inodes and times reveal nothing else."""
    command = ["tar", "-x", "--no-same-owner", "--no-same-permissions", "-C", str(folder), "-f", "-"]
    done = subprocess.run(command, stdin=archive, capture_output=True, text=True, umask=0o022)
    if done.returncode:
        raise hab.Fault(hab.Ending.SANDBOX, f"Cannot unpack into {folder}: {done.stderr.strip()[-300:]}")


def find(key: str) -> Path | None:
    """The folder, if it exists and no file in it has been added, removed or changed since it was made."""
    folder = use(_root() / key)
    if not folder.is_dir():
        return None
    if time.monotonic() - _checked_at.get(folder, -math.inf) < _TRUSTED_SEC:
        return folder
    try:
        listing = _listing(folder)
        # The first release stored no checksums. Its data is unpacked again, but its downloads are trusted.
        if not _checksum_file(folder).exists() and not _is_data(key):
            write_atomic(_checksum_file(folder), _digest(*listing).encode())
        if _checksum_file(folder).read_bytes() != _digest(*listing).encode():
            return None
    except OSError:
        return None
    if len(listing) > _MANY_FILES and not _is_data(key):
        _checked_at[folder] = time.monotonic()
    return folder


@functools.lru_cache(maxsize=4096)
def _file_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


def _root() -> Path:
    return home() / "sandbox" / f"v{_FORMAT}"


def _is_data(key: str) -> bool:
    return key.startswith("data/")


def _checksum_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.sum")


def _listing(folder: Path) -> list[str]:
    """The name, mode, size and time of each file. Reading every byte for each attempt would cost too much."""

    def walk(path: str, prefix: str) -> Iterator[str]:
        for entry in os.scandir(path):
            status = entry.stat(follow_symlinks=False)
            if not stat.S_ISDIR(status.st_mode):
                yield f"{prefix}{entry.name} {status.st_mode} {status.st_size} {status.st_mtime_ns}"
            elif entry.name != "__pycache__":  # Python adds these when a toolkit is run on the host.
                yield f"{prefix}{entry.name} {status.st_mode}"
                yield from walk(entry.path, f"{prefix}{entry.name}/")

    return sorted(walk(str(folder), ""))


def _cached(key: str, fill: Callable[[Path], None]) -> Path:
    """The cached folder, built now if it is missing or damaged. Other processes wait while it is built."""
    if folder := find(key):
        return folder
    folder = _root() / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not find(key):
            for abandoned in folder.parent.glob(f".{folder.name}.*part"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with build_folder(folder, replace=True) as draft:
                fill(draft)
                _make_readable(draft, recursively=not _is_data(key))
                write_atomic(_checksum_file(folder), _digest(*_listing(draft)).encode())
    return folder


def _make_readable(folder: Path, *, recursively: bool) -> None:
    """Let the sandbox's user read the files, even if another user installed them with a strict umask."""
    for path in (folder, *(folder.rglob("*") if recursively else ())):
        mode = path.lstat().st_mode
        wanted = 0o555 if mode & stat.S_IXUSR else 0o444
        if mode & wanted != wanted:
            path.chmod(mode | wanted)
