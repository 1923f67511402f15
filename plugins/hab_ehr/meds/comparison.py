"""Comparing the meaning of a dataset with the answer key, and naming each difference."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from statistics import fmean

from attrs import frozen

import hab
from hab_ehr.meds.answer_key import AnswerKey, Event
from hab_ehr.meds.reading import ABOUT, CODES, DATA, SPLITS, Dataset

#: A float32 is exact to 6e-8, and arithmetic in float32 loses a little more.
_TOLERANCE = 1e-6
#: An event that equals a missing one but for these fields is that event, converted wrongly.
_SLIPS = {
    "wrong_value": ("numeric_value", "text_value"),
    "wrong_time": ("time",),
    "wrong_code": ("code",),
    "wrong_patient": ("subject_id",),
}
_OTHER = "other events"


@frozen
class _Difference:
    """One event that is missing, extra, or both if it was converted wrongly."""

    rule: str
    cause: str
    wanted: Event | None = None
    given: Event | None = None


def compare(dataset: Dataset, key: AnswerKey) -> tuple[list[hab.Finding], hab.Json]:
    """The findings, of which a pass has none, and the metrics."""
    given = [event for events in dataset.shards.values() for event in events]
    differences = list(_differences(given, key))
    of_form = [*dataset.findings, *_metadata_findings(dataset, given, key)]
    events_f1 = _events_f1(differences, key, len(given))
    parts_right = 1 - len({finding.item for finding in of_form}) / len((DATA, CODES, SPLITS, ABOUT))
    n_expected = sum(map(len, key.events.values()))
    metrics = {
        "events_f1": events_f1,
        "form": parts_right,
        "n_events": len(given),
        "n_expected": n_expected,
        "n_right": n_expected - sum(each.wanted is not None for each in differences),
    }
    return [*of_form, *_event_findings(differences, key)], metrics


def _differences(given: list[Event], key: AnswerKey) -> Iterator[_Difference]:
    wanted = [(rule, event) for rule, events in key.events.items() for event in events]
    right, missing, extra = _pair(wanted, given, ())
    for cause, fields in _SLIPS.items():
        pairs, missing, extra = _pair(missing, extra, fields)
        yield from (_Difference(rule, cause, event, other) for rule, event, other in pairs)
    yield from (_Difference(rule, "missing_events", event) for rule, event in missing)
    rule_of = {other: rule for rule, _, other in right} if extra else {}
    for event in extra:
        rule = next((rule for rule, prefix in key.prefixes.items() if event.code.startswith(prefix)), _OTHER)
        is_converted = str(event.subject_id) in key.splits
        cause = "duplicate_events" if event in rule_of else "extra_events" if is_converted else "patient_not_in_cohort"
        yield _Difference(rule, cause, given=event)


def _pair(
    wanted: list[tuple[str, Event]], given: list[Event], ignored: tuple[str, ...]
) -> tuple[list[tuple[str, Event, Event]], list[tuple[str, Event]], list[Event]]:
    """The pairs that are equal but for the ignored fields, and what is left of each side."""
    exact = [at for at, name in enumerate(Event._fields) if name not in (*ignored, "numeric_value")]
    groups: dict[tuple[object, ...], tuple[list[tuple[str, Event]], list[Event]]] = {}
    for entry in wanted:
        groups.setdefault(tuple(entry[1][at] for at in exact), ([], []))[0].append(entry)
    for event in given:
        groups.setdefault(tuple(event[at] for at in exact), ([], []))[1].append(event)
    pairs, missing, extra = [], [], []
    for ours, theirs in groups.values():
        ours.sort(key=lambda entry: _rank(entry[1]))
        theirs.sort(key=_rank)
        # Numbers match within a tolerance, so both sides are walked in order.
        while ours and theirs:
            if "numeric_value" in ignored or _is_close(ours[-1][1].numeric_value, theirs[-1].numeric_value):
                pairs.append((*ours.pop(), theirs.pop()))
            elif _rank(ours[-1][1]) > _rank(theirs[-1]):
                missing.append(ours.pop())
            else:
                extra.append(theirs.pop())
        missing += ours
        extra += theirs
    return pairs, missing, extra


def _rank(event: Event) -> tuple[int, float]:
    number = event.numeric_value
    return (0, 0) if number is None else (1, 0) if math.isnan(number) else (2, number)


def _is_close(wanted: float | None, given: float | None) -> bool:
    if wanted is None or given is None:
        return wanted is given
    return math.isclose(wanted, given, rel_tol=_TOLERANCE, abs_tol=1e-37)


def _events_f1(differences: list[_Difference], key: AnswerKey, n_given: int) -> float:
    """The mean of the rules' F1, so that the labs do not outweigh the rest, less the share of events of no rule."""
    missed = Counter(each.rule for each in differences if each.wanted)
    added = Counter(each.rule for each in differences if each.given)
    scores = [
        2 * right / (2 * right + missed[rule] + added[rule])
        for rule, events in key.events.items()
        if events or added[rule]
        for right in [len(events) - missed[rule]]
    ]
    return fmean(scores) * (1 - added[_OTHER] / max(n_given, 1))


def _event_findings(differences: list[_Difference], key: AnswerKey) -> Iterator[hab.Finding]:
    groups: dict[tuple[str, str], list[_Difference]] = {}
    for each in differences:
        groups.setdefault((each.rule, each.cause), []).append(each)
    for (rule, cause), (first, *others) in groups.items():
        amount = f"{len(others) + 1:,} " + (f"of {len(key.events[rule]):,} events." if first.wanted else "too many.")
        sides = (("Expected", first.wanted), ("Found", first.given))
        example = " ".join(f"{title} ({_spelled(event)})." for title, event in sides if event)
        yield hab.Finding(item=rule, cause=cause, detail=f"{amount} {example}")


def _spelled(event: Event) -> str:
    try:
        time = "static" if event.time is None else str(datetime(1970, 1, 1) + timedelta(microseconds=event.time))
    except OverflowError:
        time = "a time out of range"
    number = "null" if event.numeric_value is None else f"{event.numeric_value:.7g}"
    text = "null" if event.text_value is None else repr(event.text_value[:60])
    return f"{event.subject_id}, {time}, {event.code[:120]!r}, {number}, {text}"


def _metadata_findings(dataset: Dataset, given: list[Event], key: AnswerKey) -> Iterator[hab.Finding]:
    def finding[T](item: str, cause: str, wrong: list[T], say: Callable[[T], str]) -> Iterator[hab.Finding]:
        if wrong:
            more = f" There are {len(wrong) - 1:,} more." if len(wrong) > 1 else ""
            yield hab.Finding(item=item, cause=cause, detail=say(wrong[0]) + more)

    if dataset.codes is not None:
        unlisted = sorted({event.code for event in given} - {code for code, _ in dataset.codes})
        yield from finding(CODES, "code_not_listed", unlisted, lambda code: f"{code!r} is only in the events.")
        wrong = [(code, text) for code, text in dataset.codes if key.descriptions.get(code, text) != text]
        yield from finding(
            CODES,
            "wrong_description",
            wrong,
            lambda row: f"{row[0]!r} has {row[1]!r}, not {key.descriptions[row[0]]!r}.",
        )
    if dataset.splits is not None:
        splits: dict[str, list[str]] = {subject: [] for subject in key.splits}
        for subject, split in dataset.splits:
            splits.setdefault(str(subject), []).append(split)
        wanted = {subject: [key.splits[subject]] if subject in key.splits else [] for subject in splits}
        misplaced = [subject for subject in splits if splits[subject] != wanted[subject]]
        yield from finding(
            SPLITS,
            "wrong_split",
            misplaced,
            lambda each: f"Patient {each} is in {splits[each][:3]}, not {wanted[each]}.",
        )
    if (about := dataset.about) is not None:
        names = [name for name, value in key.dataset.items() if about.get(name) != value]
        yield from finding(
            ABOUT,
            "wrong_dataset_name",
            names,
            lambda name: f"{name} is {about.get(name)!r}, not {key.dataset[name]!r}.",
        )
