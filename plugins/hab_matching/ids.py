"""Valid trial and topic ids, which end up in file names, and the size limit of a trial record."""

import functools
import re
import unicodedata

import hab

PATIENT_HEADINGS = ("subjectid", "personid", "patid", "mrn", "patientmrn", "patmrnid", "patient")
#: Headings of a column of topic ids, best first.
TOPIC_HEADINGS = (
    *(noun + suffix for suffix in ("id", "number", "no") for noun in ("topic", "query", "patient", "case")),
    *("qid", "id", "number", "num", "topic", "query", "patient", "case"),
    *PATIENT_HEADINGS,
)
MAX_RECORD_BYTES = 64 << 20
TRIAL_ID = re.compile(r"NCT[0-9]{8}", re.IGNORECASE)
_RECORD_NAME = re.compile(r"[/\\]?(NCT[0-9]{8})\.xml", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"([0-9]+)(?:[.,]([0-9]+))?(?:[eE]\+([0-9]{2}))?")
_ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")
_TOPIC_ID = re.compile(r"\w[\w .:#+-]{0,63}")


def is_trial_id(text: str) -> bool:
    """Whether `text` is a trial id as hab stores it, in capitals. `TRIAL_ID` accepts either case."""
    return TRIAL_ID.fullmatch(text) is not None and text.isupper()


def trial_in(path: str) -> str | None:
    """The trial that a file or zip member is named after. Folders in the path are ignored."""
    found = _RECORD_NAME.fullmatch(path[-len("/NCT00000000.xml") :])
    return found[1].upper() if found else None


def without_decimals(cell: str) -> str:
    """`46` for the `46.0` that a spreadsheet makes of it, and `12` for `1.20E+01`, where no digit is lost."""
    if not (found := _WHOLE_NUMBER.fullmatch(cell)):
        return cell
    decimals, shift = found[2] or "", int(found[3] or 0)
    return cell if len(decimals) < shift or decimals[shift:].strip("0") else found[1] + decimals[:shift]


def topic_id(written: str, where: str) -> str:
    name = without_decimals(unicodedata.normalize("NFC", written.strip()))
    if _ROUNDED.fullmatch(name):
        raise hab.HabError(
            f"{where}: the id {name} is a number that a spreadsheet has rounded, so it may be several patients'.",
            "Export the table again with that column as text.",
        )
    if not _TOPIC_ID.fullmatch(name):
        raise hab.HabError(
            f"{where}: {name[:80]!r} cannot be a topic's id." if name else f"{where}: the topic's id is missing.",
            "Use up to 64 letters, digits, spaces and any of _ . : # + -, starting with a letter or digit.",
        )
    return name


@functools.cache
def topic_key(name: str) -> str:
    """A key that is equal for two spellings of a topic id: `T1` and `t1`, or `007` and `7`."""
    return str(int(name)) if name.isdecimal() else name.casefold()


def natural_order(name: str) -> list[str | int]:
    """Sorts `t2` before `t10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name.casefold()))]
