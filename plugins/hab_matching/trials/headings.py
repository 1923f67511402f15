"""The headings that sponsors put over inclusion and exclusion criteria."""

import re

from attrs import frozen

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


@frozen
class Heading:
    """`label` is the heading, if it says more than which kind of criteria follow. `rest` follows it on its line."""

    excludes: bool
    label: str = ""
    rest: str = ""


def read_heading(line: str, *, is_listed: bool) -> Heading | None:
    """Criteria also use the words of a heading, as in "does not meet the inclusion criteria"."""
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
    return Heading(found["kind"].lower() != "inclusion", label, "" if _is_plain(rest) else rest)


def _is_plain(words: str) -> bool:
    return all(map(_PLAIN.fullmatch, re.findall(r"\w+", words)))
