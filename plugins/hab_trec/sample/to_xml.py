"""An invented trial in the XML of ClinicalTrials.gov. Details that the tables omit are derived from the trial's id."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape

from hab_trec.sample.tables import SampleTrial, draw

type _Node = tuple[str, "str | Sequence[_Node]"]

_TITLES = (
    "{treatment} in {cohort}",
    "A Study of {treatment} in {cohort}",
    "{treatment} for {cohort}",
    "Evaluation of {treatment} in {cohort}",
)
_AIMS = (
    "This study asks whether {name}, {description}, helps {cohort}.",
    "The investigators will evaluate {name}, {description}, in {cohort}.",
    "Better options are needed for {cohort}. This trial tests {name}, {description}.",
    "The purpose of this trial is to measure the benefits and harms of {name}, {description}, in {cohort}.",
)
_DESIGNS = (
    ("Randomized", "Parallel Assignment", "Participants are assigned by chance to the intervention or to usual care"),
    ("Randomized", "Parallel Assignment", "Two of every three participants get the intervention, the rest usual care"),
    ("N/A", "Single Group Assignment", "All participants receive the intervention"),
)
_SITES = ("Alder Bay", "Corvin Hills", "East Marrow", "Fenwick Sound", "Halden Ridge", "Lowmere", "Tarn Valley")
_SPONSORS = ("University", "Medical Center", "Research Institute", "Clinical Trials Network")
_CONSENT = (
    "Written informed consent from the participant or a legal guardian",
    "Willing and able to attend the study visits",
    "Informed consent, and assent where it applies, given before any study procedure",
)
_OTHER_STUDIES = (
    "Use of an investigational product within the past 30 days",
    "Current enrollment in another interventional study",
    "Known hypersensitivity to any material used in the study",
)


def render(trial: SampleTrial) -> bytes:
    def pick[T](what: str, choices: Sequence[T]) -> T:
        return choices[draw(trial.id, what) % len(choices)]

    title = pick("title", _TITLES).format(treatment=trial.treatment, cohort=trial.cohort)
    aim = pick("aim", _AIMS).format(name=trial.treatment, description=trial.description, cohort=trial.cohort)
    allocation, model, assignment = pick("design", _DESIGNS)
    site = pick("site", _SITES)
    weeks = pick("weeks", (24, 26, 36, 48, 52))
    outcome = pick("outcome", trial.outcomes)
    summary = f"{aim} {assignment}, and are followed for {weeks} weeks. The main measure is: {outcome}."
    criteria = [
        *_section("Inclusion Criteria:", [_ages(trial), *trial.inclusion, pick("consent", _CONSENT)]),
        *_section("Exclusion Criteria:", [*trial.exclusion, pick("other studies", _OTHER_STUDIES)]),
    ]
    phase = pick("phase", ("Phase 2", "Phase 2/Phase 3", "Phase 3")) if trial.kind in ("Drug", "Biological") else "N/A"
    study: list[_Node] = [
        ("id_info", [("org_study_id", f"SAMPLE-{pick('number', range(1000, 10000))}"), ("nct_id", trial.id)]),
        ("brief_title", title),
        ("sponsors", [("lead_sponsor", [("agency", f"{site} {pick('sponsor', _SPONSORS)}")])]),
        ("brief_summary", [("textblock", "\n".join(textwrap.wrap(summary, 90)))]),
        ("overall_status", "Recruiting"),
        ("start_date", f"{pick('month', ('January', 'April', 'June', 'October'))} {pick('year', range(2021, 2026))}"),
        ("phase", phase),
        ("study_type", "Interventional"),
        ("study_design_info", [("allocation", allocation), ("intervention_model", model)]),
        ("primary_outcome", [("measure", outcome), ("time_frame", f"{weeks} weeks")]),
        *(("secondary_outcome", [("measure", other)]) for other in trial.outcomes if other != outcome),
        ("enrollment", str(pick("enrollment", range(36, 600, 6)))),
        ("condition", trial.condition),
        ("intervention", [("intervention_type", trial.kind), ("intervention_name", trial.treatment)]),
        (
            "eligibility",
            [
                ("criteria", [("textblock", "\n".join(criteria).strip())]),
                ("gender", trial.sex),
                ("minimum_age", f"{trial.min_age} Years"),
                ("maximum_age", f"{trial.max_age} Years" if trial.max_age else "N/A"),
                ("healthy_volunteers", "No"),
            ],
        ),
        ("location", [("facility", [("name", f"{site} General Hospital")])]),
    ]
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        "<!-- Synthetic and model-written: this trial does not exist. -->",
        _xml(("clinical_study", study)),
    ]
    return "\n".join(lines).encode() + b"\n"


def _ages(trial: SampleTrial) -> str:
    who = {"All": "Aged", "Female": "Female, aged", "Male": "Male, aged"}[trial.sex]
    return (
        f"{who} {trial.min_age} to {trial.max_age} years" if trial.max_age else f"{who} {trial.min_age} years or older"
    )


def _section(heading: str, criteria: Iterable[str]) -> list[str]:
    items = (textwrap.fill(text, 90, initial_indent="  -  ", subsequent_indent="     ") for text in criteria)
    return [f"{part}\n" for part in (heading, *items)]


def _xml(node: _Node) -> str:
    tag, content = node
    if isinstance(content, str) and tag != "textblock":
        return f"<{tag}>{escape(content, quote=False)}</{tag}>"
    inner = escape(content, quote=False) if isinstance(content, str) else "\n".join(map(_xml, content))
    return f"<{tag}>\n{textwrap.indent(inner, '  ')}\n</{tag}>"
