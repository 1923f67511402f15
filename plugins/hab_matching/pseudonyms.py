"""Pseudonyms for restricted patients in indexes and provenance files, which are meant to be shared.

Such a file names a restricted patient by a hash, and leaves out the reviewers' names and reasons.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import attrs

import hab
from hab.privacy import SHARE_FLAG
from hab.terminal import count, say
from hab_matching import recipe
from hab_matching.audit.votes import StoredVote, write_provenance
from hab_matching.index import IndexRow, read_index, write_index
from hab_matching.pools import JudgedSource

type _SourceOf = Callable[[IndexRow], JudgedSource]

#: Replaces the name of a source or a reviewer. No folder's source can have this name.
WITHHELD = "(restricted)"
NEEDS_SOURCE = "Give their folder with --source. If a note or its name has changed since, write the index again."


def pseudonym(judged: JudgedSource, topic: str) -> str:
    """A patient's pseudonym. The note is hashed too, since names or record numbers alone could be brute-forced."""
    if topic not in judged.notes:
        raise hab.HabError(f"{judged.source.name} has no patient {topic}.", "Remove that row, or restore the note.")
    words = " ".join((topic, *judged.notes[topic].casefold().split()))
    return f"patient-{hashlib.sha256(words.encode(errors='replace')).hexdigest()[:16]}"


def by_pseudonym(sources: Iterable[JudgedSource]) -> dict[str, tuple[JudgedSource, str]]:
    return {pseudonym(judged, topic): (judged, topic) for judged in sources for topic in judged.notes}


def conceal(row: IndexRow, judged: JudgedSource) -> IndexRow:
    code = pseudonym(judged, row.topic)
    corrections = tuple(attrs.evolve(correction, reviewer=WITHHELD, reason="") for correction in row.corrections)
    return attrs.evolve(row, task_id=code, source=WITHHELD, year=None, topic=code, corrections=corrections)


def reveal(rows: Sequence[IndexRow], sources: Iterable[JudgedSource]) -> list[IndexRow]:
    """The rows with pseudonyms replaced by patient ids. A row whose patient is in none of the sources is unchanged."""
    if all(row.source != WITHHELD for row in rows):
        return list(rows)
    patients = by_pseudonym(sources)

    def named(row: IndexRow) -> IndexRow:
        if row.source != WITHHELD or row.topic not in patients:
            return row
        judged, topic = patients[row.topic]
        task_id, source = recipe.task_name(judged.edition, topic), judged.source
        return attrs.evolve(row, task_id=task_id, source=source.name, year=source.year, topic=topic)

    return sorted(map(named, rows), key=lambda row: (row.source, recipe.topic_order(row.topic)))


def reveal_or_drop(rows: Sequence[IndexRow], sources: Iterable[JudgedSource]) -> list[IndexRow]:
    """Like `reveal`, but the rows that stay concealed are reported and left out."""
    revealed = reveal(rows, sources)
    if unknown := [row for row in revealed if row.source == WITHHELD]:
        cause = f"{unknown[0].origin}: no source here has the restricted patients of {count(len(unknown), 'row')}."
        if len(unknown) == len(rows):
            raise hab.HabError(cause, NEEDS_SOURCE)
        say(f"Warning: {cause} {NEEDS_SOURCE}")
    return [row for row in revealed if row.source != WITHHELD]


def write_rows(path: Path, rows: Sequence[IndexRow], source_of: _SourceOf, share_restricted: bool) -> None:
    restricted = {row for row in rows if _is_restricted(row, source_of, share_restricted)}
    if share_restricted or not restricted:
        write_index(path, rows, private=bool(restricted))
        return
    concealed = [conceal(row, source_of(row)) if row in restricted else row for row in rows]
    _refuse_loss(path, restricted)
    write_index(path, concealed)
    say(
        f"{path} has codes for {count(len(restricted), 'restricted patient')}, and not their reviewers' names or "
        f"reasons. It works with --source. {SHARE_FLAG} writes those too."
    )


def write_votes(
    path: Path, votes: Sequence[StoredVote], sources: Mapping[str, JudgedSource], share_restricted: bool
) -> None:
    def shared(vote: StoredVote) -> StoredVote:
        if share_restricted or not (judged := sources[vote.source]).source.restricted:
            return vote
        return attrs.evolve(vote, source=WITHHELD, year=None, topic_id=pseudonym(judged, vote.topic_id))

    has_names = share_restricted and any(judged.source.restricted for judged in sources.values())
    write_provenance(path, map(shared, votes), private=has_names)


def reveal_votes(votes: Sequence[StoredVote], sources: Iterable[JudgedSource]) -> list[StoredVote]:
    """The votes with a provenance file's pseudonyms replaced by patient ids."""
    patients = by_pseudonym(sources) if any(vote.source == WITHHELD for vote in votes) else {}

    def named(vote: StoredVote) -> StoredVote:
        if vote.source != WITHHELD:
            return vote
        if vote.topic_id not in patients:
            raise hab.HabError("No source here has the restricted patients of some votes.", NEEDS_SOURCE)
        judged, topic = patients[vote.topic_id]
        return attrs.evolve(vote, source=judged.source.name, year=judged.source.year, topic_id=topic)

    return list(map(named, votes))


def _is_restricted(row: IndexRow, source_of: _SourceOf, share_restricted: bool) -> bool:
    try:
        return row.source != WITHHELD and source_of(row).source.restricted
    except hab.HabError as error:  # A merged row, whose folder was not given.
        if share_restricted:
            return True
        cause = f"{row.origin}: the row is of the folder {row.source}, which may be restricted."
        raise hab.HabError(cause, f"Give that folder with --source, or add {SHARE_FLAG}.") from error


def _refuse_loss(path: Path, restricted: set[IndexRow]) -> None:
    """Refuse to overwrite an index that may hold the only copy of the reviewers' names and reasons."""
    sources = {row.source for row in restricted}
    old = read_index(path) if path.exists() and path.stat().st_size else []
    if any(correction.reviewer != WITHHELD for row in old if row.source in sources for correction in row.corrections):
        cause = f"{path} has reviewers' names and reasons, which the new index would lack."
        raise hab.HabError(cause, f"Give another --out, or keep them with {SHARE_FLAG}.")
