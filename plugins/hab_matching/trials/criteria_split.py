"""Splitting a trial's criteria, which are free text, into inclusion and exclusion items.

A patient must meet every inclusion item and no exclusion item. Where the text may mean something else, the split
says that it is unsure, and the text has to be read whole. Needless doubt costs only detail, so the rules prefer it.
"""

import re
from collections.abc import Iterator, Sequence

from attrs import Factory, define, frozen

_HEADING = re.compile(
    r"(?P<before>(?:[\w'()/.-]{1,40} ){0,5}?)(?P<kind>non[- ]?inclusion|inclusion|exclusion|ineligibility)(?:s|ary)?\b"
    r"(?P<noun> crit\w+)?(?:(?P<after>[^:\uff1a]{0,80})(?P<colon>[:\uff1a]))?[\s.;]*(?P<rest>.*)",
    re.IGNORECASE,
)
_PLAIN = re.compile(
    r"(?i)key|main|major|general|principal|following|the|are|for|of|from|in|this|crit\w+"
    r"|(?:patient|subject|participant|reason|condition)s?|study|trial|s"
)
_BOTH_KINDS = re.compile(r"(?i)\W*(?:(?:and|or) )?(?:non.?)?(?:in|ex)clusion")
_MARKER = re.compile(
    r"(?:[-*•·●▪]|\(?(?:\d{1,2}|[A-Za-z]|[IVX]{2,4}|[ivx]{2,4})[.)])(?:\s+|$)|(?:[-•·●▪]|\d{1,2}[.)])(?=[A-Za-z])"
    r"|\d{1,2}(?:\.\d{1,2}){1,3}\.? +(?=[A-Z][A-Za-z]{2})|(?:\d{1,2}|[IVX]{1,4})[ -]+(?=(?i:(?:in|ex)clusion))"
)
# Some records run a heading on from the criterion before it.
_HEADING_IN_LINE = re.compile(r" (?=Exclusion [Cc]riteria(?::|$))")
_RULES_OUT = re.compile(
    r"(?i)(?<!not )\b(?:be|are|is) (?:excluded|ineligible|not eligible)\b"
    r"|\b(?:cannot|can't|(?:may|must|will|can) not) (?:be (?:eligible|included|enrolled)|take part|participate|join)"
)
_LEADS = re.compile(
    r"(?i)(?:[:\uff1a]|\b(?:the following|as follows|(?:criteria|listed) below)\b[^:.]{0,60}\.?"
    r"|\b(?:one|two|any|more) of(?: these\b[^:.]{0,60})?)$"
)
_RESTATES = re.compile(r"(?i)\b(?:criteri\w+|eligible|included|excluded|must|(?:any|all) of)\b")
_COHORT = re.compile(
    r"(?i)\b(?:(?:part|phase|step|aim|stratum|population)s? #?(?:[0-9]|(?-i:[A-H]|I+)\b)"
    r"|(?:cohort|(?<!Oncology )(?:sub-?)?group|arm|case|donor|recipient|caregiver)s?\b"
    r"|sub-?(?:study|population)|controls|healthy)"
)
# Unlike `_COHORT`, these words suggest a cohort even where they do not introduce a list.
_NAMES_COHORT = re.compile(
    r"(?i)\bcohorts?\b|\b(?:group|arm) (?-i:[A-D1-4])\b|\bcontrol group|\bhealthy (?:vol|control)"
)
_DEFINES = re.compile(r"(?i)\b(?:is|are) defined\b")
_NOTHING = re.compile(r"(?i)(?:none|n/?a|not applicable|(?:there (?:is|are) )?no exclusions?(?: criteria)?)\.?")
_EXCEPTION = re.compile(r"(?i)\W*(?:note|n\.?b\b|except|however|unless|but\b)")
_ALLOWS = re.compile(
    r"(?i)\b(?:are|is|be) (?:\w+ )??(?<!not )(?:allowed|permitted|eligible|acceptable)\b|\bnot (?:be |an )?exclu"
    r"|\b(?:may|can) (?:\w+ )??(?<!not )(?:be (?:enrolled|included)|participate|enroll?)\b"
)
_BOILERPLATE = re.compile(r"(?i)(?:note: )?other .{0,60}criteria (?:may |could |will )?apply\.?")

# Each of these has a pattern for inclusions, and one for exclusions.
#: Words of a lead-in after which no item decides by itself.
_JOINS = {
    False: re.compile(
        r"(?i)\b(?:one|two|three|[1-4] o[fr]|any|either|or|least|such as|e\.g|none|not?|unless|except\w*)\b"
    ),
    True: re.compile(r"(?i)\b(?:all|both|two|three|[2-4] o[fr]|unless|except\w*|allowed|permitted|not|no)\b"),
}
#: A word at an item's start or end that ties it to its neighbour.
_TIED = {
    False: re.compile(r"(?i)^\W*(?:and/)?or\b|\b(?:or|either)\W*$"),
    True: re.compile(r"^\W*(?:AND|and)\b|\bAND\W*$"),
}
_STRAY_HEADING = {
    False: re.compile(
        r"(?im)\bexc?lu\w{1,9}[^.\n]{0,40}:"
        r"|^\W{0,20}(?:\S{1,30} ){0,4}(?:exc?lu|ineligib|(?:contraindications?|not eligible)\W{0,3}$)"
    ),
    True: re.compile(r"(?i)\b(?:inclusion|eligibility) crit[^.\n]{0,40}:"),
}

#: A longer lead-in is not repeated before each item of its list, but stays one criterion with them.
_MAX_REPEATED = 500
_COHORTS = "there may be criteria for several cohorts"
_LOOSE_LINE = "a line outside the list may be a subheading or a note"


@frozen
class CriteriaHeading:
    """`label` is the heading, if it says more than which kind of criteria follow. `rest` follows it on its line."""

    excludes: bool
    label: str = ""
    rest: str = ""


def read_heading(line: str, *, is_listed: bool) -> CriteriaHeading | None:
    """None for a criterion that only uses a heading's words, as in "does not meet the inclusion criteria"."""
    line = re.sub(r"\*\*|__", "", line).lstrip("#*[ ").rstrip("*] ")
    found = _HEADING.fullmatch(line)
    if not found or _BOTH_KINDS.match(line, found.end("kind")):
        return None
    before, rest = found["before"], found["rest"]
    is_plain = _is_plain(f"{before} {found['after'] or ''}")
    has_noun = found["noun"] or re.search(r"(?i)\bcriteri", before)
    is_named = has_noun and not re.search(r"(?i)\b(?:not?|meet\w*|fulfil\w*)\b", before)
    if found["colon"]:
        is_heading = is_plain or (is_named and not (is_listed and rest))
    elif rest and not _is_plain(rest):
        is_heading = is_named and not before and not is_listed and not (rest[0].islower() and rest.endswith("."))
    else:
        is_heading = is_plain or (is_named and not is_listed)
    if not is_heading:
        return None
    label = "" if is_plain else line.removesuffix(rest).rstrip(" .:\uff1a") + ":"
    return CriteriaHeading(found["kind"].lower() != "inclusion", label, "" if _is_plain(rest) else rest)


def _is_plain(words: str) -> bool:
    return all(map(_PLAIN.fullmatch, re.findall(r"\w+", words)))


@frozen
class Split:
    """Each item starts with any words that lead its list. With a `doubt`, the items are only a best guess."""

    inclusion: tuple[str, ...] = ()
    exclusion: tuple[str, ...] = ()
    #: Why the split is not sure, or nothing.
    doubt: str = ""


@define
class _Item:
    """A line that is not nested in another, and the lines that are. `style` is the same for the markers of one list."""

    indent: int
    style: str
    lines: list[str]

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@define
class _Section:
    heading: CriteriaHeading | None
    items: list[_Item] = Factory(list)


def split_criteria(text: str) -> Split:
    found: dict[bool, list[str]] = {False: [], True: []}
    sections = [section for section in _sections(text) if section.items]
    doubts = list(_doubts_of_headings([section.heading for section in sections]))
    for section in sections:
        heading = section.heading or CriteriaHeading(excludes=False)
        for excludes, criterion in _criteria(section.items, heading.excludes, doubts):
            found[excludes].append(f"{heading.label} {criterion}".lstrip())
            if _STRAY_HEADING[excludes].search(criterion):
                doubts.append("a heading may be hidden in a criterion")
    return Split(tuple(found[False]), tuple(found[True]), doubts[0] if doubts else "")


def _sections(text: str) -> list[_Section]:
    sections = [_Section(None)]
    for line in _lines(text):
        words, items = line.strip(), sections[-1].items
        indent, marker = len(line) - len(line.lstrip()), _MARKER.match(words)
        bare = words[marker.end() :] if marker else words
        if heading := read_heading(bare, is_listed=bool(marker)):
            parts = re.split(r"(?:^| )- ", heading.rest) if heading.rest.startswith("- ") else [heading.rest]
            # These follow the heading on its line, so no later line is nested in them.
            sections.append(
                _Section(heading, [_Item(-1, "", [part]) for part in parts if part and not _NOTHING.fullmatch(part)])
            )
        elif items and 0 <= items[-1].indent < indent:
            items[-1].lines.append(line[items[-1].indent :].rstrip())
        elif any(map(str.isalnum, bare)) and not _NOTHING.fullmatch(bare):
            items.append(_Item(indent, _style(marker[0]) if marker else "", [bare]))
    return sections


def _style(marker: str) -> str:
    return re.sub(r"[A-Za-z]+", "a", re.sub(r"\d+", "1", marker.strip())).replace("1.1.", "1.1")


def _lines(text: str) -> Iterator[str]:
    for line in filter(str.strip, text.split("\n")):
        first, *others = _HEADING_IN_LINE.split(line)
        runs_on = others and re.search(r"^\s*(?:[-*]|\d+\.) \S+ \S|[a-z]\.$|:", first)
        yield from [first, *others] if runs_on else [line]


def _doubts_of_headings(headings: Sequence[CriteriaHeading | None]) -> Iterator[str]:
    if None in headings:
        yield "some criteria are under no heading"
    including = [heading for heading in headings if heading and not heading.excludes]
    if len(including) > 1 or any(_COHORT.search(heading.label) for heading in headings if heading):
        yield _COHORTS
    if any(_JOINS[heading.excludes].search(heading.label) for heading in headings if heading):
        yield "a heading may say how its criteria combine"


def _criteria(items: Sequence[_Item], excludes: bool, doubts: list[str]) -> Iterator[tuple[bool, str]]:
    """Each criterion of a section, and whether it excludes. Reasons to be unsure are added to `doubts`."""
    at, styles, has_list = 0, set(), any(item.style for item in items)
    while at < len(items):
        item, led = items[at], _led_by(items, at)
        is_first, at = at == 0, at + 1 + len(led)
        styles.add(item.style)
        doubts += (doubt for entry in (item, *led) for doubt in _doubts_of_item(entry, excludes))
        if not led:
            if has_list and not item.style and not _BOILERPLATE.fullmatch(item.text):
                doubts.append(_LOOSE_LINE)
            if not excludes and _RULES_OUT.search(item.lines[0]) and len(item.lines) > 1:
                doubts.append("some exclusions are among the inclusions")
            yield excludes, item.text
            continue
        kind, words = excludes or bool(_RULES_OUT.search(item.text)), _RULES_OUT.sub("", item.text)
        is_joined = bool(_JOINS[kind].search(words))
        restates = (kind != excludes or (is_first and _RESTATES.search(words))) and not is_joined
        if _COHORT.search(words):
            doubts.append(_COHORTS)
        if any(map(_leads, led)) or (led[0].style in styles and not restates):
            doubts.append("it is not clear where a list ends")
        if not (restates or item.style or is_joined):
            doubts.append(_LOOSE_LINE)
        if (restates or not (item.style or is_joined)) and len(item.text) <= _MAX_REPEATED:
            yield from ((kind, f"{item.text} {entry.text}") for entry in led)
        else:
            yield kind, "\n  ".join([item.text, *("- " + entry.text.replace("\n", "\n  ") for entry in led)])


def _leads(item: _Item) -> bool:
    return len(item.lines) == 1 and bool(_LEADS.search(item.text[-100:]))


def _led_by(items: Sequence[_Item], at: int) -> Sequence[_Item]:
    """The list that follows a lead-in without being indented."""
    if not _leads(items[at]):
        return ()
    end = at + 1
    while end < len(items) and items[end].style == items[at + 1].style:
        end += 1
    return items[at + 1 : end]


def _doubts_of_item(item: _Item, excludes: bool) -> Iterator[str]:
    start, end = item.lines[0][:60], item.lines[-1][-20:]
    opening, colon, _ = start.partition(":")
    opens_list = len(item.lines) > 1 or colon or start.startswith("(") or _COHORT.fullmatch(opening)
    if (opens_list and _COHORT.search(opening)) or (not excludes and _NAMES_COHORT.search(item.lines[0])):
        yield _COHORTS
    if not excludes and len(item.lines) > 1 and start.startswith("For "):
        yield _COHORTS
    if len(item.lines) > 1 and end.endswith(":"):
        yield _LOOSE_LINE
    if _DEFINES.search(start) and item.lines[0].endswith(":"):
        yield "a definition stands apart from its criterion"
    if _TIED[excludes].search(f"{start} {end}"):
        yield "some criteria count only together" if excludes else "some criteria are alternatives"
    if _EXCEPTION.match(start) and not _BOILERPLATE.fullmatch(item.text):
        yield "an exception stands apart from its criterion"
    if excludes and _ALLOWS.search(re.split(r"[.;,] |\(", item.lines[0])[0]):
        yield "an exception stands apart from its criterion"
