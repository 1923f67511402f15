"""Reading files as people save them, and writing them so that a crash loses nothing."""

import codecs
import collections
import errno
import fcntl
import functools
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from hab.conversation import Json
from hab.errors import HabError

if TYPE_CHECKING:
    import cattrs

__all__ = [
    "append_json",
    "decode",
    "dump_json",
    "home",
    "json_objects",
    "lock_folder",
    "read_log",
    "read_text",
    "write_atomic",
]

# The punctuation of an array, comments, code fences, and the marks that joined or DOS files carry.
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?:#|//|```).*)*+")


def home() -> Path:
    """The cache directory: `HAB_HOME`, else the platform's."""
    if chosen := os.environ.get("HAB_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("hab")


def decode(data: bytes) -> str:
    """An agent's output as text with Unix line ends. A byte that is not UTF-8 becomes a replacement character."""
    return _unix_lines(data.decode("utf-8-sig", "replace"))


def decode_file(data: bytes, name: object) -> str:
    """The bytes of a user's file as text with Unix line ends. Raises `HabError` unless they are UTF-8."""
    try:
        text = _unix_lines(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise not_text(name, decode(error.object[: error.start]).count("\n") + 1) from error
    if (at := text.find("\0")) >= 0:
        raise not_text(name, text.count("\n", 0, at) + 1, " (it has a zero byte, as UTF-16 and binary files do)")
    return text


def not_text(name: object, line: int, why: str = "") -> HabError:
    return HabError(
        f"{name}, line {line}: not UTF-8 text{why}.",
        'Save it as UTF-8: in Excel, choose "CSV UTF-8"; in Notepad or Word, choose UTF-8 as the encoding.',
    )


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, max_bytes: int = 256 << 20) -> str:
    """A user's text file, with Unix line ends. Raises `HabError` if it is unreadable, too large or not UTF-8."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe has no size, and to ask for the whole limit is to allocate it.
            data = b"" if size > max_bytes else file.read(size or max_bytes + 1)
    except OSError as error:
        raise HabError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if max(size, len(data)) > max_bytes:
        raise HabError(f"{path} is over the limit of {max_bytes >> 20} MiB.", "Is it the right file?")
    return decode_file(data, path)


def json_objects(
    path: Path, text: str, fix: str, *, numbers_as_text: bool = False, torn_start: str = ""
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with its line, in the text of JSON Lines that an editor may have indented or made into an array.

    Anything else raises `HabError` with `fix`. But in a log whose lines all begin with `torn_start`, a last line that
    a crash cut short is skipped.
    """
    decoder = json.JSONDecoder(parse_int=str, parse_float=str) if numbers_as_text else json.JSONDecoder()
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            (value, end), why = decoder.raw_decode(text, start), ""
        except (ValueError, RecursionError) as error:
            value, why = None, f" ({getattr(error, 'msg', 'too long or deep')})"
        if not isinstance(value, dict):
            if torn_start and "\n" not in text[start:] and torn_start.startswith(text[start : start + len(torn_start)]):
                return
            raise HabError(f"{path}, line {line}: not a JSON object{why}.", fix)
        yield line, value


def dump_json(value: object, *, indent: int | None = None) -> bytes:
    """JSON as valid UTF-8, even where a model sent half of a surrogate pair."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode("utf-8", "replace")


def load_json[T](data: object, kind: type[T]) -> T:
    """One of our own values, from UTF-8 bytes or from parsed JSON. Raises `ValueError` if it does not fit `kind`."""
    try:
        return _converter().structure(json.loads(data.decode()) if isinstance(data, bytes) else data, kind)
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{error} is missing" if isinstance(error, KeyError) else str(error)) from error


def to_json(value: object) -> Any:
    """What `load_json` reads back as `value`."""
    return _converter().unstructure(value)


@functools.cache
def _converter() -> "cattrs.Converter":
    import cattrs.preconf.json

    def checked(accepted: Any) -> Any:
        # By default cattrs would make the text "None" of a null, which is to guess at damage.
        def check(value: object, kind: object) -> object:
            if not isinstance(value, accepted):
                raise TypeError(f"{str(value)[:40]!r} is no {getattr(kind, '__name__', kind)}")
            return value

        return check

    converter = cattrs.preconf.json.make_converter(detailed_validation=False)
    for kind, accepted in ((str, str), (bool, int), (int, int | float), (float, int | float)):
        converter.register_structure_hook(kind, checked(accepted))
        converter.register_structure_hook(kind | None, checked(accepted | None))
    converter.register_structure_hook_func(lambda each: each is Json, checked(dict))
    return converter


@contextmanager
def build_folder(out: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` if the block ends well and is removed if not.

    Without `replace`, an `out` that holds anything is refused. If the block makes the folder private, so is `out`.
    """
    if not replace:
        refuse_existing(out)
    out = out.resolve()
    # A mount point cannot be renamed, and a shell should not be left in a folder that is gone.
    stays = out.is_mount() or out == Path.cwd()
    staging = (out if stays else out.parent) / f".{out.name[:100]}.{uuid.uuid4().hex[:8]}.part"
    try:
        staging.mkdir(0o700, parents=True)
        (draft := staging / "new").mkdir()
    except OSError as error:
        raise HabError(f"Cannot write in {staging.parent}: {error.strerror}.", "Choose another place.") from error
    try:
        yield draft
        if stays and is_private(draft):
            make_private(out)
        old = [each for each in out.iterdir() if each != staging] if stays else [out] if out.exists() else []
        try:
            if stays and old and not replace:
                raise FileExistsError(errno.EEXIST, out)
            for number, path in enumerate(old if replace else ()):
                path.rename(staging / f"old-{number}")
            for path in list(draft.iterdir()) if stays else [draft]:
                path.replace(out / path.name if stays else out)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise
            cause = f"Another command wrote {out} while this one was working."
            raise HabError(cause, "Let that one end, and run this again or give it another --out.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def refuse_existing(out: Path, fix: str = "Give another --out.") -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise HabError(f"{out} exists, and is never overwritten.", fix)


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def make_private(path: Path) -> None:
    """Close a file, or a folder with all that is in it, to all but its owner.

    The files in a folder keep their modes, since a container that is given some may run as another user.
    """
    try:
        if not is_private(path):
            path.chmod(path.stat().st_mode & ~0o077)
    except OSError as error:
        cause = f"{path} is to hold restricted data, and cannot be closed to other users: {error.strerror}."
        raise HabError(cause, "Choose a place that you own.") from error


def touch(path: Path, *, private: bool) -> None:
    """Make a file to append to, if there is none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o666))
    if private:
        make_private(path)


def write_atomic(path: Path, data: bytes, *, sync: bool = False, private: bool = False) -> None:
    """Replace `path` whole or not at all. With `sync`, the bytes also survive a power cut.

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


def append_json(path: Path, value: object, *, sync: bool = False) -> None:
    """Add one line to a JSON Lines log that has one writer at a time, first mending a torn last line."""
    with path.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        if last := _unfinished_line(file):
            file.write(b"\n") if _is_json(last) else file.truncate(size - len(last))
        file.write(dump_json(value) + b"\n")
        if sync:
            file.flush()
            os.fsync(file.fileno())


def is_torn(log: Path) -> bool:
    """Whether the last line of a log has been cut short."""
    with log.open("rb") as file:
        return bool((last := _unfinished_line(file)).strip()) and not _is_json(last)


def read_log(path: Path, *, loads: Callable[[bytes], Any] = json.loads) -> Iterator[dict[str, Any]]:
    """The objects of a log that `append_json` wrote. A missing file is empty; a torn last line is skipped."""
    if not path.exists():
        return
    with path.open("rb", buffering=1 << 18) as file:  # A line is often as long as the usual buffer.
        for number, line in enumerate(file, 1):
            try:
                value = loads(line.removeprefix(codecs.BOM_UTF8))
            except ValueError:
                if not line.strip() or not line.endswith(b"\n"):
                    continue
                value = None
            if not isinstance(value, dict):
                raise HabError(
                    f"{path}, line {number}: not a JSON object.",
                    "Restore or remove that line. `hab resume` puts back a ledger's.",
                )
            yield value


@contextmanager
def lock_folder(folder: Path, refusal: str) -> Iterator[None]:
    """Hold `folder` against other processes, or raise `HabError` with `refusal`. The lock dies with its holder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # A reader that asks `is_locked` holds it for a moment.
        for _ in range(5):
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise HabError(f"{folder} is in use. {refusal}", "Wait for it to end, or stop it.")
        yield
    finally:
        os.close(descriptor)


def _unfinished_line(file: BinaryIO) -> bytes:
    size = file.seek(0, os.SEEK_END)
    if not size or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return b""
    file.seek(0)
    return collections.deque(file, maxlen=1)[0]


def is_locked(folder: Path) -> bool:
    """Whether a process holds `folder`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def has_columns(text: str) -> bool:
    """Whether the text is laid out in columns, so that its spacing carries meaning."""
    return re.search(r"\t|[^\S\n]{3}", text) is not None
