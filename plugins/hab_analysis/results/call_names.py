"""Names for calls that were asked alike, each made of what tells it from the others. It knows no suite.

A name has the call's id, if the calls have ids, and the first phrase that the fewest other calls share. For a record,
that is usually its title. A date is neither, since it may tell only when the record was fetched.
"""

import html
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from hab.record.query import split

_PREFIX_CHARS = 120
_PHRASE_CHARS = 70
_PHRASE_WORDS = 3
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DATE = rf"\d{{1,4}}[-/]\d\d?[-/]\d{{1,4}}T?|\d\d?:\d\d:[\d:.]+|(?:\d\d? )?{_MONTH} (?:\d\d?,? )?\d{{4}}"
#: A phrase ends with its line, XML element, JSON or Python string or sentence, or at a date.
_PHRASE_END = re.compile(rf"""\n|\\[nr]|</?\w[^<>]*>|"|'(?:[:,] '|[}}\]])|(?<=\S{{3}}[.?!]) +|\b(?:{_DATE})""")
_ID = re.compile(r"\b([A-Za-z_]*)(\d{4,})\b")
_MIN_ID_CHARS = 5
#: A value in a JSON object that is one word or number.
_JSON_VALUE = re.compile(r'(?<!\\)":\s*"?([\w.-]+)"?\s*[,}]')


def names(inputs: Sequence[str]) -> list[str]:
    """A name for each input. Equal inputs get the same one."""
    texts = list(dict.fromkeys(inputs))
    named = {
        text: " ".join(ids) if len(ids) > 1 else phrase if not ids or ids[0] in phrase else f"{ids[0]} {phrase}"
        for text, ids, phrase in zip(texts, _ids(texts), _rarest_phrases(texts), strict=True)
    }
    # Such as two questions about one record.
    for name, alike in split(texts, named.__getitem__).items():
        if len(alike) > 1:
            rests = _after_shared_words([" ".join(text.split()) for text in alike])
            named |= {text: f"{name} | {brief(rest, 40)}".strip() for text, rest in zip(alike, rests, strict=True)}
    return [named[text] for text in inputs]


def brief(text: str, width: int = _PHRASE_CHARS) -> str:
    """The start of a text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"{textwrap.wrap(line[: 2 * width], width - 3)[0]}..."


def brief_reply(text: str) -> str:
    """Its start. Lists of verdicts in JSON all start alike, so theirs are counted, with the rarest first."""
    values = Counter(_JSON_VALUE.findall(text) if text.lstrip().startswith(("{", "[", "```")) else ())
    if not values or values.total() < 2 * len(values):
        return brief(text)
    counted = (f"{value} ({'once' if n == 1 else f'{n} times'})" for value, n in reversed(values.most_common()))
    return brief(", ".join(counted))


def distinguishing_prefixes(texts: Sequence[str]) -> list[str]:
    """The start of each text or, if they all begin with the same long passage, what follows that."""
    return [
        f"... {rest[:_PREFIX_CHARS]}" if len(text) - len(rest) > _PREFIX_CHARS // 4 else text[:_PREFIX_CHARS]
        for text, rest in zip(texts, _after_shared_words(texts), strict=True)
    ]


def _after_shared_words(texts: Sequence[str]) -> list[str]:
    """Each text without the words that they all begin with. Words are one space apart."""
    pairs = zip(min(texts).split()[:-1], max(texts).split(), strict=False) if len(set(texts)) > 1 else ()
    cut = sum(len(word) + 1 for word, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return [text[cut:] for text in texts]


def _ids(texts: Sequence[str]) -> list[list[str]]:
    """Each text's id, followed by "and N more" if the texts are batches.

    An id is a long number, with any letters before it. Of the forms that most texts have, the one that tells the most
    of them apart is used.
    """
    found = [dict.fromkeys(each for each in _ID.findall(text) if len("".join(each)) >= _MIN_ID_CHARS) for text in texts]
    holders = Counter(itertools.chain(*found))
    by_form = [
        split((each for each in ids if holders[each] < len(texts)), lambda each: (each[0], len(each[1])))
        for ids in found
    ]
    forms = [form for form, n in Counter(itertools.chain(*by_form)).items() if 2 * n > len(texts)]
    if not forms:
        return [[] for _ in texts]
    best = max(forms, key=lambda form: (len({ids[form][0] for ids in by_form if form in ids}), bool(form[0])))
    chosen = [["".join(each) for each in ids.get(best, ())] for ids in by_form]
    are_batches = 2 * sum(len(ids) > 2 for ids in chosen) > len(texts)
    return [[ids[0], f"and {len(ids) - 1} more"] if are_batches and ids[1:] else ids[:1] for ids in chosen]


def _rarest_phrases(texts: Sequence[str]) -> list[str]:
    """Of the phrases that the fewest texts have, each text's first one of several words, or else its first."""
    pieces = [dict.fromkeys(filter(None, map(str.strip, _PHRASE_END.split(text)))) for text in texts]
    holders = Counter(itertools.chain(*pieces))

    def rank(piece: str) -> tuple[bool, bool, int]:
        return holders[piece] == len(texts), len(piece.split()) < _PHRASE_WORDS, holders[piece]

    return [brief(html.unescape(min(each, key=rank, default=""))) for each in pieces]
