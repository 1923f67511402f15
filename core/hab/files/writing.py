"""Where and how hab writes: the cache directory, atomic writes, private files and folder locks."""

import errno
import fcntl
import functools
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hab.errors import HabError


def home() -> Path:
    """The cache directory: `HAB_HOME`, else the platform's."""
    if chosen := os.environ.get("HAB_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("hab")


def write_atomic(path: Path, data: bytes, *, sync: bool = False, private: bool = False) -> None:
    """Replace `path` atomically. With `sync`, the bytes also survive a power cut.

    With `private`, only its owner can read it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with open(draft, "wb", opener=functools.partial(os.open, mode=0o600 if private else 0o666)) as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def build_folder(out: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` if the block succeeds and is removed if it raises.

    Without `replace`, a non-empty `out` is refused. If the block makes the folder private, `out` is private too.
    """
    if not replace:
        refuse_existing(out)
    out = out.resolve()
    # A mount point cannot be renamed, and a shell's working directory should not be deleted.
    in_place = out.is_mount() or out == Path.cwd()
    staging = (out if in_place else out.parent) / f".{out.name[:100]}.{uuid.uuid4().hex[:8]}.part"
    try:
        staging.mkdir(0o700, parents=True)
        (draft := staging / "new").mkdir()
    except OSError as error:
        raise HabError(f"Cannot write in {staging.parent}: {error.strerror}.", "Choose another place.") from error
    try:
        yield draft
        if in_place and is_private(draft):
            make_private(out)
        old = [path for path in out.iterdir() if path != staging] if in_place else [out] if out.exists() else []
        try:
            if in_place and old and not replace:
                raise FileExistsError(errno.EEXIST, out)
            for number, path in enumerate(old if replace else ()):
                path.rename(staging / f"old-{number}")
            for path in list(draft.iterdir()) if in_place else [draft]:
                path.replace(out / path.name if in_place else out)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise
            cause = f"Another command wrote {out} while this one was working."
            raise HabError(cause, "Wait for that command and run this again, or give another --out.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def refuse_existing(out: Path, fix: str = "Give another --out.") -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise HabError(f"{out} exists, and is never overwritten.", fix)


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def make_private(path: Path) -> None:
    """Remove the group's and others' permissions from a file or folder.

    The files in a folder keep their modes, since a container that mounts them may run as another user.
    """
    try:
        if not is_private(path):
            path.chmod(path.stat().st_mode & ~0o077)
    except OSError as error:
        cause = f"{path} would hold restricted data, and cannot be made private: {error.strerror}."
        raise HabError(cause, "Choose a place that you own.") from error


def touch(path: Path, *, private: bool) -> None:
    """Create an empty file, unless it exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o666))
    if private:
        make_private(path)


@contextmanager
def lock_folder(folder: Path, refusal: str, *, wait_sec: float = 0.05) -> Iterator[None]:
    """Lock `folder`, or raise `HabError` with `refusal`. The lock is released if the process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # `is_locked` takes the lock briefly.
        for _ in range(round(wait_sec / 0.01)):
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise HabError(f"{folder} is in use. {refusal}", "Wait for it to end, or stop it.")
        yield
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    """Whether a process has locked `folder`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
