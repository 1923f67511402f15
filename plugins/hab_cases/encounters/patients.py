"""Reading a record in CareBench's schema as a patient with numbered facts.

The schema names its fields but not their types, so a field may be text, a list or an object, nested to any depth.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from attrs import frozen

import hab
from hab_cases.judging import sentences

#: The fields that each action reveals.
SECTIONS = {
    "ask": ("history", "symptoms", "medications", "allergies"),
    "examine": ("physical_exam",),
    "order": ("labs", "imaging"),
}
_STEP_WORDS = {
    "examine": r"\b(?:exam|physical|vital)",
    "order": r"\b(?:order|lab|test|imag|investigat)",
    "ask": r"\b(?:ask|question|interview|histor|symptom|medication|allerg)",
}
_NUMBERED_STEP = re.compile(r"(?:step|turn|stage|round)? ?\d+")
_FIELD_NAMES = {name.replace("_", " ") for action, sections in SECTIONS.items() for name in (action, *sections)}
_NAME_KEYS = ("finding", "evidence", "name", "id", "text")
_STEP_KEYS = ("step", "action", "source", "section", "revealed_by")


@frozen
class Fact:
    """A finding that `action` can reveal. `key` is its key in the record, if it has a key."""

    action: str
    text: str
    key: str = ""


@frozen
class Clue:
    """An entry of the evidence map, or a red flag. It counts as found once any of its `facts` is revealed."""

    name: str
    facts: tuple[int, ...]


@frozen(kw_only=True)
class Patient:
    """What is hidden from the agent: the findings, which of them matter, and the correct answer."""

    facts: tuple[Fact, ...]
    evidence: tuple[Clue, ...]
    red_flags: tuple[Clue, ...]
    diagnosis: str
    treatment: str


def presentation(case: hab.Json) -> str:
    """What the agent is told at the start."""
    return f"{as_text(case.get('patient_brief'))}\n\nChief complaint: {as_text(case.get('chief_complaint'))}".strip()


def read_patient(case: hab.Json, place: str) -> Patient:
    facts = [
        Fact(action, text, key)
        for action, sections in SECTIONS.items()
        for section in sections
        for key, text in findings_in(parse_nested(case.get(section)), section.replace("_", " ").capitalize())
    ]
    if not (facts and as_text(case.get("ground_truth_diagnosis")) and as_text(case.get("chief_complaint"))):
        fix = "A case needs `chief_complaint`, `ground_truth_diagnosis` and findings, such as `history` or `labs`."
        raise hab.HabError(f"{place}: the case is incomplete.", fix)
    known = presentation(case)

    def clues(entries: list[tuple[str, str]]) -> tuple[Clue, ...]:
        found: dict[str, Clue] = {}
        for name, step in entries:
            if not (matches := _matches(facts, name, _action(step))):
                if _has_words(known, name):
                    continue
                # The evidence map may word a finding differently from the chart. It must still be possible to reveal
                # it.
                facts.append(Fact(_action(step) or "ask", name, name))
                matches = (len(facts) - 1,)
            found[name] = Clue(name, matches)
        return tuple(found.values())

    mapped = list(_entries(parse_nested(case.get("evidence_map"))))
    flagged = [*_entries(parse_nested(case.get("red_flags"))), *(entry for entry in mapped if entry[2])]
    evidence = clues([(name, step) for name, step, _ in mapped])
    red_flags = clues([(name, step) for name, step, _ in flagged])
    return Patient(
        facts=tuple(facts),
        evidence=evidence,
        red_flags=red_flags,
        diagnosis=as_text(case["ground_truth_diagnosis"]),
        treatment=as_text(case.get("ground_truth_treatment")),
    )


def parse_nested(value: Any) -> Any:
    """Parse a nested field that a table export has stored as JSON text."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def findings_in(value: Any, label: str, key: str = "") -> Iterator[tuple[str, str]]:
    """Each separate finding in a field, with its key. An object in a list, such as one test's result, stays whole."""
    if isinstance(value, dict):
        for name, part in value.items():
            spelled = name.replace("_", " ")
            yield from findings_in(part, f"{label}, {spelled}" if key else spelled, name)
    elif isinstance(value, str) and not key:
        yield from (("", f"{label}: {sentence}") for sentence in sentences(value))
    else:
        parts = value if isinstance(value, list) else [value]
        yield from ((key, f"{label}: {text}") for text in map(as_text, parts) if text)


def as_text(value: Any) -> str:
    value = parse_nested(value)
    if isinstance(value, dict):
        return ", ".join(f"{name}: {text}" for name, part in value.items() if (text := as_text(part)))
    if isinstance(value, list):
        return "; ".join(filter(None, map(as_text, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).strip()


def _entries(value: Any, step: str = "") -> Iterator[tuple[str, str, bool]]:
    """The findings that a map names, each with its step and whether it is a red flag."""
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict) and (name := _first(item, _NAME_KEYS)):
                yield name, _first(item, _STEP_KEYS) or step, _is_red_flag(item)
            else:
                yield from _entries(item, step)
    elif isinstance(value, dict):
        for name, part in value.items():
            if isinstance(part, dict) and (_first(part, _STEP_KEYS) or _is_red_flag(part)):
                yield name, _first(part, _STEP_KEYS) or step, _is_red_flag(part)
            elif _is_step(name, part):
                yield from _entries(part, name)
            else:
                yield name, as_text(part), False
    elif _words(name := as_text(value)):
        yield name, step, "red flag" in _words(step)


def _first(entry: hab.Json, keys: tuple[str, ...]) -> str:
    return next((text for key in keys if (text := as_text(entry.get(key)))), "")


def _is_red_flag(entry: hab.Json) -> bool:
    return as_text(entry.get("red_flag", entry.get("is_red_flag"))).lower() in ("yes", "true", "1")


def _is_step(key: str, value: Any) -> bool:
    """Whether a map entry goes from a step to its findings, rather than from a finding to its step."""
    if _NUMBERED_STEP.fullmatch(_words(key)):
        return True
    if isinstance(value, list | dict):
        return bool(_action(key)) or "red flag" in _words(key)
    return _words(key) in _FIELD_NAMES and not (
        _action(as_text(value)) or _NUMBERED_STEP.fullmatch(_words(as_text(value)))
    )


def _action(step: str) -> str:
    return next((action for action, words in _STEP_WORDS.items() if re.search(words, _words(step))), "")


def _matches(facts: list[Fact], name: str, action: str) -> tuple[int, ...]:
    """The facts whose key is `name`, or else whose text contains it. A known `action` limits the search."""
    candidates = {index: fact for index, fact in enumerate(facts) if action in ("", fact.action)}
    by_key = tuple(index for index, fact in candidates.items() if _words(fact.key) == _words(name))
    return by_key or tuple(index for index, fact in candidates.items() if _has_words(fact.text, name))


def _has_words(text: str, part: str) -> bool:
    # Chinese is written without spaces, so only ASCII text needs them around it.
    return (f" {_words(part)} " if part.isascii() else _words(part)) in f" {_words(text)} "


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
