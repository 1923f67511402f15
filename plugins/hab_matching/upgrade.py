"""What trial matching knows of the indexes, audits and runs that other releases wrote."""

import re

import hab
from hab.record.upgrade import check_format
from hab_matching.ids import without_decimals
from hab_matching.text import collapse, has_columns

#: The format of index rows and votes.
FORMAT = 1
_FORMER_POOL_SIZE = 500


def check_row_format(fields: hab.Json, origin: str) -> None:
    """Refuse an index row or a vote from a newer hab. A spreadsheet may have turned the format into text or 1.0."""
    written = without_decimals(str(fields.get("format", FORMAT)).strip())
    check_format({"format": int(written) if written.isdecimal() else written}, origin, FORMAT)


def was_retrieved_by_default(pool_size: int, source: hab.Source) -> bool:
    """Earlier releases retrieved 500 trials where the pool is now the whole corpus, and their rows do not say so."""
    if pool_size != _FORMER_POOL_SIZE:
        return False
    facts = source.task_metadata()
    return facts.get("pool_source") == "all" and int(facts.get("n_corpus", 0)) > pool_size


def same_notes(note: str) -> list[str]:
    """The note, and the two forms with collapsed spaces that older runs and audits stored, unless spacing matters."""
    if has_columns(note):
        return [note]
    by_line = re.sub(r"\n{3,}", "\n\n", "\n".join(map(collapse, note.split("\n")))).strip()
    return list(dict.fromkeys((note, collapse(note), by_line)))
