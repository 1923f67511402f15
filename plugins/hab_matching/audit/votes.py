"""The audit file: JSON Lines, with one vote per line, appended as it arrives."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import attrs
from attrs import frozen

import hab
from hab.files import lock_folder, touch, write_atomic
from hab_matching import recipe
from hab_matching.ids import is_trial_id
from hab_matching.index import as_text, checked, load_fields, number, read_objects, whole_number
from hab_matching.upgrade import FORMAT

VERDICTS = ("eligible", "borderline", "not_eligible")
NO_VERDICTS = ("abstain", "parse_error")
_MAX_BYTES = 1 << 30
_FIX = "Restore or remove that line. If this is not an audit file, give another path."
_PRIVATE = ("reason", "folder", "input_tokens", "output_tokens", "cost_usd")
_TrialId = Annotated[str, lambda value: checked(text := as_text(value).upper(), is_trial_id(text))]
_Grade = Annotated[int, lambda value: checked(grade := whole_number(value), grade in recipe.GRADE_NAMES)]
_Verdict = Annotated[str, lambda value: checked(text := as_text(value).lower(), text in VERDICTS + NO_VERDICTS)]
_Share = Annotated[float, lambda value: checked(share := number(value), 0 <= share <= 1)]


@frozen
class Voter:
    """Who voted. `version` is the auditor's, and `settings` a hash of the options that could change a vote."""

    auditor: str
    version: str
    model: str | None
    settings: str

    def __str__(self) -> str:
        return (
            self.model if self.auditor == "model" and self.model else " ".join(filter(None, (self.auditor, self.model)))
        )


@frozen(kw_only=True)
class StoredVote:
    """One line of the file. docs/guides/audit.md describes each field."""

    source: str
    year: int | None = None
    topic_id: str
    nct_id: _TrialId
    grade: _Grade
    verdict: _Verdict
    confidence: _Share
    reason: str = ""
    auditor: str
    version: str
    model: str | None = None
    settings: str = ""
    vote: int = 0
    votes: int = 1
    sampled: int = 0
    min_confidence: _Share = 0.7
    seed: int = recipe.SEED
    input_sha256: str = ""
    folder: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None

    @property
    def voter(self) -> Voter:
        return Voter(self.auditor, self.version, self.model, self.settings)

    @property
    def agrees_with_grade(self) -> bool:
        return self.verdict == ("eligible" if self.grade == recipe.ELIGIBLE else "not_eligible")

    @property
    def slot(self) -> tuple[Voter, str, str, str, int]:
        """The key of a vote. A later line with the same key replaces it."""
        return self.voter, self.source, self.topic_id, self.nct_id, self.vote

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **attrs.asdict(self), "topic_id": recipe.as_number(self.topic_id)}


def read_votes(paths: Iterable[Path]) -> list[StoredVote]:
    """The current votes: the last line for each slot."""
    votes = (
        load_fields(fields, StoredVote, "vote", origin, _FIX) for path in paths for origin, fields in _objects(path)
    )
    return list({vote.slot: vote for vote in votes}.values())


@contextmanager
def appending(path: Path) -> Iterator[Callable[[StoredVote], None]]:
    """Lock the file, and yield a function that appends a vote to it."""
    refusal = "Another audit is writing it."
    try:
        touch(path, private=True)  # A reason may quote the note.
    except OSError as error:
        raise hab.HabError(f"Cannot write {path}: {error.strerror}.", "Give another --out.") from error
    with ExitStack() as held:
        held.enter_context(lock_folder(path, refusal))
        read_votes([path])
        # Rewrite it first: an editor's formatting or a torn last line would corrupt what is appended.
        if (plain := b"".join(_line(fields) for _, fields in _objects(path))) != path.read_bytes():
            write_atomic(path, plain, sync=True, private=True)
            held.enter_context(lock_folder(path, refusal))
        file = held.enter_context(path.open("ab"))

        def append(vote: StoredVote) -> None:
            file.write(_line(vote.to_json()))
            file.flush()

        yield append


def write_provenance(path: Path, votes: Iterable[StoredVote], *, private: bool) -> None:
    """An audit file with nothing in it that could quote a patient or name a path, in a stable order."""

    def public(vote: StoredVote) -> bytes:
        prompt = {"prompt_sha256": vote.version} if vote.auditor == "model" else {}
        return _line({name: value for name, value in vote.to_json().items() if name not in _PRIVATE} | prompt)

    write_atomic(path, b"".join(sorted(map(public, votes))), private=private)


def _line(fields: hab.Json) -> bytes:
    # ASCII, so that a line that a crash cuts short cannot end in half a character.
    return json.dumps(fields).encode() + b"\n"


def _objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    return read_objects(path, _FIX, max_bytes=_MAX_BYTES, torn_start='{"format": 1, "source"')
