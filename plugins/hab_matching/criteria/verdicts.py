"""An agent's verdict on each criterion of a trial, stored in the answer as comments that no scorer reads."""

import json
import re
import unicodedata
from collections.abc import Iterator

import attrs
from attrs import field, frozen, validators

from hab.files import decode, load_json
from hab_matching.task.verify import MAX_ANSWER_BYTES

VERDICTS = ("met", "not_met", "not_enough_information", "not_applicable")
_COMMENT = re.compile(r"^[ \t]*#[ \t]*(\{.*)", re.MULTILINE)
# Punctuation counts, or "Smoker: no. Diabetes: yes" would hold "no diabetes". Quotation marks and emphasis do not.
_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+|[^\w\s\"'`*\u2018-\u201f]")
_DASH = re.compile(r"[\u2010-\u2015\u2212]")
# Thai, Japanese and Chinese put no space between words.
_UNSPACED = re.compile(r"([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")


def _upper(text: str) -> str:
    return text.upper()


def _name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


@frozen(kw_only=True)
class CriterionVerdict:
    """`met` says that the criterion is true of the patient, whichever its kind. `evidence` quotes the note.

    The kind `whole` is all of a trial's criteria taken together, which an eligible patient meets.
    """

    trial: str = field(converter=_upper)
    kind: str = field(converter=_name, validator=validators.in_(("inclusion", "exclusion", "whole")))
    criterion: str
    verdict: str = field(converter=_name, validator=validators.in_(VERDICTS))
    evidence: tuple[str, ...] = ()

    @property
    def rules_out(self) -> bool:
        return self.verdict == ("met" if self.kind == "exclusion" else "not_met")

    def quotes(self, note: str) -> list[str]:
        """The evidence in quotation marks, with a remark on any passage that the note lacks."""
        return [f'"{words}"' + ("" if is_quoted(words, note) else " (not in the note)") for words in self.evidence]

    def to_line(self) -> str:
        # In ASCII, so that no character of a record can end the comment and start a line that is scored.
        return f"# {json.dumps(attrs.asdict(self))}"

    @classmethod
    def from_json(cls, fields: dict[str, object]) -> "CriterionVerdict":
        """Raises `ValueError` if these are not a verdict's fields. A single quotation needs no list."""
        quotes = fields.get("evidence") or []
        return load_json({**fields, "evidence": [quotes] if isinstance(quotes, str) else quotes}, cls)


def read_verdicts(answer: bytes) -> Iterator[CriterionVerdict]:
    """The verdicts in an answer's comments."""
    for comment in _COMMENT.findall(decode(answer) if len(answer) <= MAX_ANSWER_BYTES else ""):
        try:
            yield CriterionVerdict.from_json(json.loads(comment))
        except (ValueError, RecursionError):
            continue


def is_quoted(words: str, note: str) -> bool:
    """Whether the note has these whole words in a row, whatever their case, spacing and typography."""
    quoted = _tokens(words).strip(" .,;:")
    return any(map(str.isalnum, quoted)) and f" {quoted} " in f" {_tokens(note)} "


def _tokens(text: str) -> str:
    plain = _DASH.sub("-", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(_TOKEN.findall(_UNSPACED.sub(r" \1 ", plain)))
