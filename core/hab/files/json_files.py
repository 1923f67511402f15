"""JSON: reading the objects in a user's file, converting our typed values, and append-only logs."""

import codecs
import collections
import functools
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO

from hab.conversation import Json
from hab.errors import HabError
from hab.files.text import not_utf8, place

if TYPE_CHECKING:
    import cattrs

CHUNK_BYTES = 1 << 20
#: The nesting that every Python's parser accepts.
_MAX_LEVELS = 500
_TOO_DEEP = f"not a JSON object (nested past the limit of {_MAX_LEVELS} levels)"
#: White space, commas, comments, code fences, and the marks that concatenated or DOS files carry.
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\ufeff\x1a]++|(?:#|//|```).*+)*+")
#: A syntax error this near the end of the buffer may be a token that the next chunk completes.
_MAX_TOKEN_CHARS = 16


def json_objects(
    path: Path, text: str, fix: str, *, numbers_as_text: bool = False, torn_start: str = ""
) -> Iterator[tuple[int, dict[str, Any]]]:
    """`stream_json_objects` for the text of a file that has already been read."""
    file = io.BytesIO(text.encode(errors="replace"))
    return stream_json_objects(file, path, fix, numbers_as_text=numbers_as_text, torn_start=torn_start)


def stream_json_objects(
    file: IO[bytes],
    name: object,
    fix: str,
    *,
    numbers_as_text: bool = False,
    torn_start: str = "",
    items_key: str = "",
    max_object_bytes: int = sys.maxsize,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with its line, in JSON Lines, a JSON array or indented JSON. Holds one object in memory at a time.

    Anything else raises `HabError` with `fix`. In a log whose lines all begin with `torn_start`, a last line that a
    crash cut short is skipped. An object with a list under `items_key`, such as an API's page, yields the list's items.
    """
    buffer = _Buffer(file, name, fix, max_object_bytes)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str) if numbers_as_text else json.JSONDecoder()
    page_start = re.compile(rf'\{{[^{{]{{0,4096}}?"{items_key}"\s*:\s*\[')
    open_lists: list[bool] = []  # For each, whether it holds a page's items.
    while first := buffer.peek():
        if first == "[":
            buffer.at += 1
            open_lists.append(False)
            if len(open_lists) > _MAX_LEVELS:
                raise buffer.error(_TOO_DEEP)
        elif first == "]" and open_lists:
            buffer.at += 1
            if open_lists.pop():  # The rest of the page is parsed as a page with no items.
                buffer.text = f'{buffer.text[: buffer.at]}{{"{items_key}": null{buffer.text[buffer.at :]}'
        elif first != "{":
            raise buffer.error("not a JSON object")
        else:
            line = buffer.line
            try:
                value, buffer.at = decoder.raw_decode(buffer.text, buffer.at)
            except json.JSONDecodeError as error:
                error_line = line + buffer.text.count("\n", buffer.at, error.pos)
                if error.msg.startswith("Unterminated") or error.pos >= len(buffer.text) - _MAX_TOKEN_CHARS:
                    if items_key and (page := page_start.match(buffer.text, buffer.at)):
                        buffer.at = page.end()
                        open_lists.append(True)
                        continue
                    if buffer.read_more():
                        continue
                if torn_start and buffer.is_at_last_line(torn_start):
                    return
                why = error.msg.removesuffix(" at") + (f" on line {error_line}" if error_line != line else "")
                raise buffer.error(f"not a JSON object ({why})") from error
            except RecursionError as error:
                raise buffer.error(_TOO_DEEP) from error
            except ValueError as error:
                raise buffer.error("not a JSON object (a number is too long)") from error
            is_page = items_key and isinstance(value.get(items_key, 0), list | None)
            for item in (value[items_key] or ()) if is_page else [value]:
                if not isinstance(item, dict):
                    raise HabError(f"{place(name, line)}: an item of {items_key} is not a JSON object.", fix)
                yield line, item
    if open_lists:
        raise buffer.error("the file ends inside a list")


class _Buffer:
    """The decoded part of a file. The text from `at` onwards is still to be parsed."""

    def __init__(self, file: IO[bytes], name: object, fix: str, max_object_bytes: int) -> None:
        self._file, self._name, self._fix, self._max_object_bytes = file, name, fix, max_object_bytes
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
        self._line, self._counted_to = 1, 0
        self.text, self.at = "", 0

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted_to, self.at)
        self._counted_to = self.at
        return self._line

    def read_more(self) -> bool:
        """Double the unparsed text, so that a long object is parsed only a few times. False at the end of the file."""
        line = self.line
        self.text, self.at, self._counted_to = self.text[self.at :], 0, 0
        if (room := self._max_object_bytes - len(self.text)) < 0:
            cause = f"{place(self._name, line)}: an object is over the limit of {self._max_object_bytes >> 20} MiB."
            raise HabError(cause, "Remove it from the file.")
        data = self._file.read(max(CHUNK_BYTES, min(len(self.text), room)))
        try:
            self.text += self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            line += self.text.count("\n") + error.object.count(b"\n", 0, error.start)
            raise not_utf8(self._name, line) from error
        return bool(data)

    def peek(self) -> str:
        """Skip to the next character that is not a separator or a comment, and return it. Empty at the end."""
        has_more = True
        while True:
            gap = _BETWEEN_OBJECTS.match(self.text, self.at)
            assert gap
            if len(self.text) - gap.end() >= _MAX_TOKEN_CHARS or not has_more:
                self.at = gap.end()
                return self.text[self.at : self.at + 1]
            has_more = self.read_more()

    def is_at_last_line(self, start: str) -> bool:
        """Whether all that is left is one unterminated line that begins with `start`, or with a part of it."""
        while "\n" not in self.text[self.at :] and self.read_more():
            pass
        rest = self.text[self.at :]
        return "\n" not in rest and start.startswith(rest[: len(start)])

    def error(self, problem: str) -> HabError:
        return HabError(f"{place(self._name, self.line)}: {problem}.", self._fix)


def dump_json(value: object, *, indent: int | None = None) -> bytes:
    """JSON as valid UTF-8, even where a model sent half of a surrogate pair."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode("utf-8", "replace")


def load_json[T](data: object, kind: type[T], *, upgrade: Callable[[Any], object] | None = None) -> T:
    """A typed value, from UTF-8 bytes or from parsed JSON. Raises `ValueError` if the data does not fit `kind`.

    `upgrade` first converts the parsed JSON from an older format.
    """
    from cattrs.errors import CattrsError

    try:
        parsed = json.loads(data.decode()) if isinstance(data, bytes) else data
        return _converter().structure(upgrade(parsed) if upgrade else parsed, kind)
    except (LookupError, TypeError, AttributeError, RecursionError, CattrsError) as error:
        raise ValueError(f"{error} is missing" if isinstance(error, KeyError) else str(error)) from error


def to_json(value: object) -> Any:
    """The inverse of `load_json`."""
    return _converter().unstructure(value)


def require_type(accepted: Any) -> Callable[[object, object], Any]:
    """A cattrs hook that refuses a value of another type. By default, cattrs would turn a null into the text "None"."""

    def check(value: object, kind: object) -> object:
        if not isinstance(value, accepted):
            raise TypeError(f"{str(value)[:40]!r} is not of the type {getattr(kind, '__name__', kind)}")
        return value

    return check


@functools.cache
def _converter() -> "cattrs.Converter":
    import cattrs.preconf.json

    converter = cattrs.preconf.json.make_converter(detailed_validation=False)
    for kind, accepted in ((str, str), (bool, int), (int, int | float), (float, int | float)):
        converter.register_structure_hook(kind, require_type(accepted))
        converter.register_structure_hook(kind | None, require_type(accepted | None))
    converter.register_structure_hook_func(lambda kind: kind is Json, require_type(dict))
    return converter


def append_json(path: Path, value: object, *, sync: bool = False) -> None:
    """Add one line to a JSON Lines log that has one writer at a time. A torn last line is removed first."""
    with path.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        if last := _unterminated_line(file):
            file.write(b"\n") if _is_json(last) else file.truncate(size - len(last))
        file.write(dump_json(value) + b"\n")
        if sync:
            file.flush()
            os.fsync(file.fileno())


def read_log(path: Path, *, loads: Callable[[bytes], Any] = json.loads) -> Iterator[dict[str, Any]]:
    """The objects of a log that `append_json` wrote. A missing file is empty; a torn last line is skipped."""
    if not path.exists():
        return
    with path.open("rb", buffering=1 << 18) as file:  # A line is often as long as the default buffer.
        for number, line in enumerate(file, 1):
            try:
                value = loads(line.removeprefix(codecs.BOM_UTF8))
            except ValueError:
                if not line.strip() or not line.endswith(b"\n"):
                    continue
                value = None
            if not isinstance(value, dict):
                raise HabError(
                    f"{place(path, number)}: not a JSON object.",
                    "Restore or remove that line. `hab resume` rewrites a line that was removed from a ledger.",
                )
            yield value


def is_torn(log: Path) -> bool:
    """Whether the last line of a log was cut short."""
    with log.open("rb") as file:
        return bool((last := _unterminated_line(file)).strip()) and not _is_json(last)


def _unterminated_line(file: BinaryIO) -> bytes:
    size = file.seek(0, os.SEEK_END)
    if not size or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return b""
    file.seek(0)
    return collections.deque(file, maxlen=1)[0]


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
