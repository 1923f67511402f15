"""The token ids of a model's calls, and how a journal stores them without repeating each prompt.

A `tokens` line has a call's prompt and completion as one sequence, made of new ids and of spans of an earlier call's
sequence. A chat template may rewrite any earlier turn, so the spans are found in the ids themselves.
"""

import hashlib
import itertools
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from attrs import frozen

from hab.conversation import Json
from hab.record.history import difference

_USUAL_CHUNK, _MAX_CHUNK = 16, 256
#: How many earlier calls are compared in full with a new one.
_CANDIDATES = 4


@frozen
class Tokens:
    """What a model was given and what it sampled, with a log-probability for each id of `completion`."""

    prompt: Sequence[int]
    completion: Sequence[int]
    logprobs: Sequence[float]

    def extends(self, earlier: "Tokens") -> bool:
        """Whether this prompt begins with the earlier prompt and completion, so that one sequence holds both turns."""
        before = [*earlier.prompt, *earlier.completion]
        return list(self.prompt[: len(before)]) == before


class TokenWriter:
    """Makes one journal's `tokens` lines. It holds a number for each chunk of ids, and not the ids."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        #: By a chunk's number, its length and the latest call that has it.
        self._sizes: dict[int, int] = {}
        self._latest: dict[int, int] = {}
        self._calls: dict[int, Sequence[int]] = {}

    def line(self, call: int, tokens: Tokens) -> Json:
        chunks = list(_chunks([*tokens.prompt, *tokens.completion]))
        numbers = array("L", map(self._number, chunks))
        base = self._most_alike(numbers)
        earlier = self._calls[base] if base else ()
        offsets = list(itertools.accumulate((self._sizes[number] for number in earlier), initial=0))
        pieces: list[Any] = []
        for piece in difference(earlier, numbers, lambda at: {"new": list(chunks[at])}):
            if isinstance(piece, list):
                pieces.append([offsets[piece[0]], offsets[piece[1]]])
            elif pieces and isinstance(pieces[-1], dict):
                pieces[-1]["new"] += piece["new"]
            else:
                pieces.append(piece)
        self._calls[call] = numbers
        self._latest |= dict.fromkeys(numbers, call)
        return {"call": call, "base": base, "ids": pieces, "logprobs": list(tokens.logprobs)}

    def _number(self, chunk: Sequence[int]) -> int:
        name = hashlib.blake2b(array("q", chunk).tobytes(), digest_size=16).digest()
        number = self._numbers.setdefault(name, len(self._numbers))
        self._sizes[number] = len(chunk)
        return number

    def _most_alike(self, numbers: Sequence[int]) -> int | None:
        """Parallel conversations share their opening, so the call with the most votes may be another's."""
        own = set(numbers)
        votes = Counter(self._latest[number] for number in own if number in self._latest)
        candidates = (call for call, _ in votes.most_common(_CANDIDATES))
        return max(candidates, key=lambda call: len(own.intersection(self._calls[call])), default=None)


def _chunks(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    """A chunk ends where its last ids say so. So an edit changes the chunks around it, and none of the later ones."""
    start = 0
    for stop, last in enumerate(zip(ids, ids[1:], ids[2:], strict=False), 3):
        if hash(last) % _USUAL_CHUNK == 0 or stop - start == _MAX_CHUNK:
            yield ids[start:stop]
            start = stop
    if start < len(ids):
        yield ids[start:]


def read_steps(lines: Iterable[tuple[str, Any]]) -> list[Tokens | None]:
    """The tokens of each step in a journal's lines. A step that the server did not sample there has none."""
    sequences: dict[int | None, list[int]] = {None: []}
    by_call: dict[int, Tokens] = {}
    answered = []
    for kind, line in lines:
        if kind == "response" and "reply" in line:
            answered.append(line["call"])
        elif kind == "tokens" and "ids" in line:
            base = sequences[line["base"]]
            pieces = (base[slice(*piece)] if isinstance(piece, list) else piece["new"] for piece in line["ids"])
            sequences[line["call"]] = ids = list(itertools.chain.from_iterable(pieces))
            end = len(ids) - len(line["logprobs"])
            by_call[line["call"]] = Tokens(ids[:end], ids[end:], line["logprobs"])
    return [by_call.get(call) for call in sorted(answered)]
