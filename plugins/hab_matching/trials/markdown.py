"""The form in which an agent reads a record that came as JSON. Reading it back gives the same trial."""

import re
from typing import Any

import attrs

from hab_matching.trials.trial import Trial

_FACTS = {
    "title": "Title",
    "official_title": "Official title",
    "status": "Status",
    "updated": "Last updated",
    "study_type": "Study type",
    "phase": "Phase",
    "sex": "Sex",
    "gender_based": "Sex means stated gender",
    "minimum_age": "Minimum age",
    "maximum_age": "Maximum age",
    "healthy_volunteers": "Accepts healthy volunteers",
}
# What decides eligibility comes before what is long, since harnesses cut long output.
_SECTIONS = {
    "conditions": "Conditions",
    "summary": "Summary",
    "criteria": "Eligibility criteria",
    "population": "Study population",
    "gender_description": "Gender",
    "interventions": "Interventions",
    "keywords": "Keywords",
    "description": "Detailed description",
    "locations": "Locations",
}
_LISTS = {name for name, field in attrs.fields_dict(Trial).items() if field.default == ()}


def is_markdown(record: bytes) -> bool:
    return record.startswith(b"# NCT")


def to_markdown(trial: Trial) -> bytes:
    facts = ((label, getattr(trial, name)) for name, label in _FACTS.items())
    parts = [
        f"# {trial.id}",
        "\n".join(f"{label}: {'Yes' if value is True else value}" for label, value in facts if value),
    ]
    for name, heading in _SECTIONS.items():
        if value := getattr(trial, name):
            text = "\n".join(f"- {item}" for item in value) if name in _LISTS else value
            # Escape lines of the record that would look like our headings.
            parts += [f"## {heading}", re.sub(r"(?m)^(?=\\*#)", r"\\", text)]
    return ("\n\n".join(filter(None, parts)) + "\n").encode()


def from_markdown(text: str) -> Trial:
    head, *rest = re.split(r"(?m)^## (.*)$", text)
    first, *lines = head.split("\n")
    facts = {label: value for label, _, value in (line.partition(": ") for line in lines)}
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    fields: dict[str, Any] = {name: facts.get(label, "") for name, label in _FACTS.items()}
    for name, heading in _SECTIONS.items():
        body = re.sub(r"(?m)^\\(?=\\*#)", "", sections.get(heading, "")).strip()
        fields[name] = tuple(line.removeprefix("- ") for line in body.splitlines()) if name in _LISTS else body
    return Trial(id=first.removeprefix("# ").strip(), **fields | {"gender_based": fields["gender_based"] == "Yes"})
