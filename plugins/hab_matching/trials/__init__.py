"""A trial's record as one type, whichever format it came in."""

import json

from hab.files import decode
from hab_matching.trials.from_json import from_json
from hab_matching.trials.from_xml import from_xml
from hab_matching.trials.markdown import from_markdown, is_markdown, to_markdown
from hab_matching.trials.trial import Trial

__all__ = ["Trial", "parse_trial", "task_file"]


def parse_trial(record: bytes) -> Trial:
    """Read the registry's XML or JSON, a line of a BEIR corpus, or our Markdown. What cannot be read is left empty."""
    text = decode(record)
    if is_markdown(record):
        return from_markdown(text)
    if not text.lstrip().startswith("{"):
        return from_xml(text)
    try:
        return from_json(json.loads(text))
    except (ValueError, RecursionError):
        return Trial()


def task_file(trial: str, record: bytes) -> tuple[str, bytes]:
    """The name and content of a record in a task. XML stays as it is, and JSON becomes Markdown."""
    if record[:64].lstrip().startswith(b"{") and (parsed := parse_trial(record)).id:
        record = to_markdown(parsed)
    return f"trials/{trial}.{'md' if is_markdown(record) else 'xml'}", record
