"""Topics from TREC's XML, JSON Lines or a table."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
from attrs import frozen
from lxml import etree

import hab
from hab.files import json_objects, read_text
from hab.files.tables import CsvRow, Header, find_column, find_header, rows_under
from hab.files.text import place
from hab.terminal import listed, one_line
from hab_matching.ids import PATIENT_HEADINGS, TOPIC_HEADINGS, natural_order, topic_id, topic_key
from hab_matching.sources import say_once
from hab_matching.sources.notes import Document, chart, say_charts
from hab_matching.text import as_written, collapse

MAX_BYTES = 64 << 20
QUESTIONNAIRE = "Patient questionnaire -- "
_TEXT_HEADINGS = (
    *("text", "topictext", "querytext", "note", "patientnote", "notetext", "documenttext", "reporttext"),
    *("description", "summary", "narrative", "contents", "query", "topic", "patient", "case", "content", "notes"),
)
_DOCUMENT = ("document", "doc", "note", "report", "")
#: The headings of a document's optional columns, best first.
_FACTS = {
    "title": (
        *(noun + word for word in ("title", "name", "type") for noun in _DOCUMENT if noun + word != "name"),
        *("document", "filename", "file", "category"),
    ),
    "name": ("name",),
    "date": (
        *(noun + word for word in ("date", "datetime", "time") for noun in (*_DOCUMENT, "chart", "service")),
        *("dateofservice", "encounterdate", "visitdate", "timestamp"),
    ),
    "patient": PATIENT_HEADINGS,
}
#: Headings that certainly identify the patient. With any other, a column such as `mrn` must agree with the id.
_SURE_IDS = ("topicid", "queryid", "qid", "patientid")
_SERIAL_DATE = re.compile(r"[0-9]{5}(?:[.,][0-9]+)?")
_JSON_EXAMPLE = 'A topic looks like {"id": "1", "text": "..."}.'
_COMMENTS = r"\s*+(?:(?:#|//).*+\s*+)*+"


@frozen
class _Entry:
    """One topic or one of its documents, and the line that it starts on."""

    line: int
    id: str
    text: str
    title: str = ""
    name: str = ""
    date: str = ""
    #: From a column such as `mrn`, where `id` may identify only the row.
    patient: str = ""
    #: The heading of its text, and the lengths of the cells that are not read, by their headings.
    heading: str = "text"
    unread: Mapping[str, int] = attrs.field(factory=dict)


def read_topics(path: Path) -> dict[str, str]:
    """Each topic's text as an agent sees it. The content decides the format, not the file's name."""
    text = read_text(path, max_bytes=MAX_BYTES)
    opening = re.match(_COMMENTS + r"(?:(<)|\{|\[\s*\{)", text)
    parse = _from_table if opening is None else _from_xml if opening[1] else _from_json
    found: dict[str, list[_Entry]] = {}
    patients: dict[str, _Entry] = {}
    for written in parse(path, text):
        where = place(path, written.line)
        entry = attrs.evolve(written, id=topic_id(written.id, where), text=as_written(written.text))
        if not entry.text:
            raise hab.HabError(f"{where}: topic {entry.id} is empty.", "Give it a text, or remove it.")
        (entries := found.setdefault(topic_key(entry.id), [])).append(entry)
        # Ids such as 007 and 7 may be two people's.
        if entries[0].text != entry.text and (parse is _from_xml or entries[0].id != entry.id):
            fix = "Keep one." if parse is _from_xml else "Write one patient's id the same way in every row."
            raise hab.HabError(f"{where}: topic {entry.id} has another text on line {entries[0].line}.", fix)
        if entry.patient and entries[0].patient not in ("", entry.patient):
            raise hab.HabError(
                f"{where} has the id of line {entries[0].line}, but another patient.",
                "Name the column that identifies the patient patient_id.",
            )
        if entry.patient and (first := patients.setdefault(entry.patient, entry)).id != entry.id:
            raise hab.HabError(
                f"{where} has the patient of line {first.line}, but another id.",
                "Name the patient column patient_id to join these rows, or the id column topic_id to keep them apart.",
            )
    if not found:
        raise hab.HabError(f"{path} has no topics.", 'One looks like <topic number="1">A 58-year-old...</topic>.')
    _check_unread(path, [entry for entries in found.values() for entry in entries])
    return _texts(
        path,
        {
            entries[0].id: entries
            for entries in sorted(found.values(), key=lambda entries: natural_order(entries[0].id))
        },
    )


def _check_unread(path: Path, entries: Sequence[_Entry]) -> None:
    unread: Counter[str] = Counter()
    for entry in entries:
        unread.update(entry.unread)
    heading, names = entries[0].heading, [one_line(name)[:40] for name, _ in (+unread).most_common()]
    if names and find_column([heading], ("text",)) is None and max(unread.values()) > sum(len(e.text) for e in entries):
        cause = f"{path}: the notes would be read from the column {heading}, but {names[0]} holds more text."
        raise hab.HabError(cause, "Rename the column of notes to text.")
    if names:
        say_once(f"{path}: the notes are in the column {heading}. No agent is given {listed(names)}.")


def _texts(path: Path, topics: Mapping[str, Sequence[_Entry]]) -> dict[str, str]:
    """If any patient has several texts, or any text has a date, the rows are documents."""
    if all(entry.text == entries[0].text and not entry.date for entries in topics.values() for entry in entries):
        return {topic: entries[0].text for topic, entries in topics.items()}
    if serial := next((e for entries in topics.values() for e in entries if _SERIAL_DATE.fullmatch(e.date)), None):
        raise hab.HabError(
            f"{place(path, serial.line)}: the date {serial.date} is a spreadsheet's count of days.",
            "Format that column as dates, and save the table again.",
        )
    # A `name` that is the same in all of each patient's rows is the patient's, which no agent needs.
    are_named = any(entry.name != entries[0].name for entries in topics.values() for entry in entries)
    charts = {
        topic: [Document(entry.text, entry.title or (entry.name if are_named else ""), entry.date) for entry in entries]
        for topic, entries in topics.items()
    }
    say_charts(path, charts)
    return {topic: chart(documents) for topic, documents in charts.items()}


def _questionnaire(condition: str, fields: Iterable[tuple[str, str]]) -> str:
    answers = ((collapse(name), as_written(value) or "(not reported)") for name, value in fields)
    lines = [f"{name}:\n{answer}" if "\n" in answer else f"{name}: {answer}" for name, answer in answers]
    return "\n".join([QUESTIONNAIRE + collapse(condition), "", *lines]) if lines else ""


def _from_xml(path: Path, text: str) -> Iterator[_Entry]:
    # The file was read as UTF-8, whatever it declares.
    body = re.sub(r"\A\s*<\?xml\s.*?\?>", lambda found: "\n" * found[0].count("\n"), text, flags=re.DOTALL)
    parser = etree.XMLParser(resolve_entities="internal", no_network=True, remove_comments=True, huge_tree=True)  # type: ignore[arg-type]
    try:
        root = etree.fromstring(body.encode(), parser)
    except etree.XMLSyntaxError as error:
        raise hab.HabError(
            f"{place(path, error.lineno or 1)}: not valid XML ({error.msg}).",
            "Write & as &amp; and < as &lt;. Entities from other files are never read.",
        ) from error
    for topic in _named(root, "topic"):
        name = _attribute(topic, "number", "id", "num")
        fields = [(_attribute(field, "name"), _inner_text(field)) for field in _named(topic, "field")]
        note = _questionnaire(_attribute(topic, "template"), fields) or _inner_text(topic)
        yield _Entry(topic.sourceline, name, note)  # type: ignore[arg-type]


def _named(parent: etree._Element, name: str) -> Iterator[etree._Element]:
    return (element for element in parent.iter("*") if etree.QName(element).localname.lower() == name)


def _attribute(element: etree._Element, *names: str) -> str:
    index = find_column([str(key) for key in element.keys()], names)  # noqa: SIM118
    return "" if index is None else str(element.values()[index])


def _inner_text(element: etree._Element) -> str:
    """The element's text, without the XML's indentation."""
    return textwrap.dedent(" ".join(map(str, element.itertext())))


def _from_json(path: Path, text: str) -> Iterator[_Entry]:
    return (_from_object(path, *numbered) for numbered in json_objects(path, text, _JSON_EXAMPLE, numbers_as_text=True))


def _from_object(path: Path, line: int, value: dict[str, object]) -> _Entry:
    fields = value.get("fields")
    if isinstance(fields, dict):
        answers = ((name, "" if answer is None else str(answer)) for name, answer in fields.items())
        value = {**value, "text": _questionnaire(str(value.get("template", "")), answers)}
        value.pop("template", None)
        del value["fields"]
    cells = [cell or "" for cell in value.values()]
    columns = {name: at for name, at in _columns(list(value)).items() if isinstance(cells[at], str)}
    if not columns.keys() >= {"id", "text"}:
        raise hab.HabError(f"{place(path, line)}: not a topic.", _JSON_EXAMPLE)
    return _entry(list(value), CsvRow(line, tuple(map(str, cells))), columns)


def _entry(headings: Sequence[str], row: CsvRow, columns: Mapping[str, int]) -> _Entry:
    read = {name: row.cell(at) for name, at in columns.items()}
    others = enumerate(zip(headings, row.cells, strict=False))
    unread = {heading: len(cell) for at, (heading, cell) in others if heading and at not in columns.values()}
    return _Entry(row.line, **read, heading=headings[columns["text"]], unread=unread)


def _columns(headings: Sequence[str]) -> dict[str, int]:
    """Where each field of an entry is, or nothing without an id and a text. `topic` or `query` can name either."""
    found: dict[str, int] = {}
    left = list(headings)
    for name, wanted in {"id": TOPIC_HEADINGS, "text": _TEXT_HEADINGS, **_FACTS}.items():
        if (at := find_column(left, wanted)) is not None:
            found[name], left[at] = at, ""
        elif name not in _FACTS:
            return {}
    if find_column([headings[found["id"]]], _SURE_IDS) is not None:
        found.pop("patient", None)
    return found


def _from_table(path: Path, text: str) -> Iterator[_Entry]:
    header = find_header(text, _columns) or _implied_header(path, text)
    columns = _columns(header.row.cells)
    for row in rows_under(path, text, header):
        if any(cell for index, cell in enumerate(row.cells) if not header.row.cell(index) and index > columns["text"]):
            raise hab.HabError(
                f"{place(path, row.line)}: there are more cells than columns.",
                f"Put quotation marks around a text that holds {header.delimiter!r}.",
            )
        entry = _entry(header.row.cells, row, columns)
        yield attrs.evolve(entry, text=entry.text and row.untrimmed[columns["text"]])


def _implied_header(path: Path, text: str) -> Header:
    """For an id and a text with no header, the layout of MS MARCO and many other collections."""
    first_line = text.lstrip().partition("\n")[0]
    if first := find_header(first_line, lambda cells: len(cells) > 1 and re.search("[0-9]$", cells[0])):
        return Header(CsvRow(0, ("id", "text")), first.delimiter, body_line=1)
    raise hab.HabError(
        f"{path} has no topics in a form that can be read.",
        "Use TREC's XML, JSON Lines, or a table whose header has the columns id and text.",
    )
