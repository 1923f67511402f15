"""Searching an attempt's steps for a phrase. The viewer's search.js matches the same text."""

import json
import re
from collections.abc import Iterable, Iterator

import hab
from hab_analysis.results.threads import call_text, call_title, result_note

_MAX_QUERY_CHARS = 1000
_CONTEXT_CHARS = 40
#: Space or a line break, also as JSON and XML write one.
_SPACE = r"\s|\\{1,4}[nrt]|&#(?:xD|xA|13|10);"
#: The file's name or line number that `grep` or `cat -n` puts before a line.
_MARGIN = r"(?<=\n)(?:\S+\.\w+[-:](?:\d+[-:])?| *\d+[-:\t])"
_ENTITIES = {'"': "&quot;", "'": "&apos;", "&": "&amp;", "<": "&lt;", ">": "&gt;"}


def phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Matches the phrase in any case, however its lines are wrapped and its characters escaped."""
    words = re.split(rf"(?<=\S)(?:{_SPACE})+(?=\S)", phrase.strip()[:_MAX_QUERY_CHARS])
    gap = f"(?:{_SPACE}|{_MARGIN})+"
    return re.compile(gap.join("".join(map(_spellings, word)) for word in words if word), re.IGNORECASE)


def _spellings(character: str) -> str:
    escaped = json.dumps(character)[1:-1] if character == '"' or character > "~" else None
    return f"(?:{'|'.join(re.escape(each) for each in (_ENTITIES.get(character), escaped, character) if each)})"


def in_context(match: re.Match[str]) -> tuple[str, str, str]:
    """The text before a match, the match and the text after it, each on one line."""
    text, (start, end) = match.string, match.span()
    before, after = text[max(0, start - 4 * _CONTEXT_CHARS) : start], text[end : end + 4 * _CONTEXT_CHARS]
    before, found, after = (re.sub(r"(?:\s|&#xD;)+", " ", part) for part in (before, match[0], after))
    return before[-_CONTEXT_CHARS:].lstrip(), found, after[:_CONTEXT_CHARS].rstrip()


def count_matches(pattern: re.Pattern[str], trajectory: hab.Trajectory, attempt: hab.Attempt) -> int:
    parts = (*(step_texts(step, attempt) for step in trajectory.numbered_steps), event_texts(trajectory.unanswered))
    return sum(len(pattern.findall(text)) for part in parts for _, text in part)


def step_texts(step: hab.Step, attempt: hab.Attempt) -> Iterator[tuple[str, str]]:
    """The kind and text of all that is new in a step: its input, reply and results."""
    yield from (("input", text) for _, text in event_texts(step.added))
    yield "reasoning", step.reply.reasoning
    yield from event_texts(step.turn.events)
    yield "note", result_note(step, attempt)


def event_texts(events: Iterable[hab.Event]) -> Iterator[tuple[str, str]]:
    for event in events:
        if isinstance(event, hab.Reply):
            yield "reply", event.text
            yield from (("command", text) for call in event.tool_calls for text in (call_title(call), call_text(call)))
        else:
            yield "output" if isinstance(event, hab.ToolResult) else "input", event.text
