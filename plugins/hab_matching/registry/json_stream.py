"""The objects in a JSON file of any size, in the memory that the largest of them needs."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

import hab
from hab.files import not_text
from hab_matching.cohorts.ids import MAX_RECORD_BYTES

CHUNK_BYTES = 1 << 20
_PAST_A_LIMIT = "No real study is like that, so remove it from the file."
#: Every Python's parser takes this many.
_LEVELS = 500
_BETWEEN = re.compile(r"(?:[\s,\ufeff\x1a]++|(?:#|//|```).*+)*+")
_PAGE_START = re.compile(r'\{[^{]{0,4096}?"studies"\s*:\s*\[')
#: An error this near the end may be only a word or an escape that the next chunk completes.
_LONGEST_TOKEN = 16


class _Window:
    """The part of a file's text that has been read and not yet used, which starts at `at`."""

    def __init__(self, file: IO[bytes], name: object, fix: str) -> None:
        self._file, self._name, self._fix = file, name, fix
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
        self._line = 1
        self.text, self.at = "", 0

    def grow(self) -> bool:
        """Read as much again, so that a long value is parsed only a few times. False at the file's end."""
        self._line += self.text.count("\n", 0, self.at)
        self.text, self.at = self.text[self.at :], 0
        if (room := MAX_RECORD_BYTES - len(self.text)) < 0:
            raise self.error(f"a study is over the limit of {MAX_RECORD_BYTES >> 20} MiB", fix=_PAST_A_LIMIT)
        data = self._file.read(max(CHUNK_BYTES, min(len(self.text), room)))
        try:
            self.text += self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            line = self._line + self.text.count("\n") + error.object.count(b"\n", 0, error.start)
            raise not_text(self._name, line) from error
        return bool(data)

    def peek(self) -> str:
        """The next character that is no space, comma or comment. Nothing at the file's end."""
        while (gap := _BETWEEN.match(self.text, self.at)) and len(self.text) - gap.end() < _LONGEST_TOKEN:
            if not self.grow():
                gap = _BETWEEN.match(self.text, self.at)
                break
        assert gap
        self.at = gap.end()
        return self.text[self.at : self.at + 1]

    def error(self, problem: str, at: int | None = None, fix: str = "") -> hab.HabError:
        line = self._line + self.text.count("\n", 0, self.at if at is None else at)
        return hab.HabError(f"{self._name}, line {line}: {problem}.", fix or self._fix)


def read_objects(file: IO[bytes], name: object, fix: str) -> Iterator[Any]:
    """Each object of an array or of JSON Lines. An object that has a list of `studies` stands for those."""
    window, decoder = _Window(file, name, fix), json.JSONDecoder()
    too_deep = f"it is nested past the limit of {_LEVELS} levels"
    lists: list[bool] = []  # For each list that is open, whether it is a page's.
    while first := window.peek():
        if first == "[":
            window.at += 1
            lists.append(False)
            if len(lists) > _LEVELS:
                raise window.error(too_deep, fix=_PAST_A_LIMIT)
        elif first == "]" and lists:
            window.at += 1
            if lists.pop():  # The rest of the page is read as a page with no studies.
                window.text = f'{window.text[: window.at]}{{"studies": null{window.text[window.at :]}'
        elif first != "{":
            raise window.error("not a JSON object")
        else:
            try:
                value, window.at = decoder.raw_decode(window.text, window.at)
            except json.JSONDecodeError as error:
                problem = window.error(f"not a JSON object ({error.msg.removesuffix(' at')})", error.pos)
                if not error.msg.startswith("Unterminated") and error.pos < len(window.text) - _LONGEST_TOKEN:
                    raise problem from error
                if page := _PAGE_START.match(window.text, window.at):
                    window.at = page.end()
                    lists.append(True)
                elif not window.grow():
                    raise problem from error
            except RecursionError as error:
                raise window.error(too_deep, fix=_PAST_A_LIMIT) from error
            else:
                yield from (value["studies"] or ()) if isinstance(value.get("studies", 0), list | None) else [value]
    if lists:
        raise window.error("the file ends inside a list")
