"""Measuring a harness's model against known verdicts, beside other raters and constant answers."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import hab
import hab_models
from hab.files import append_json, dump_json
from hab.terminal import count, print_table, progress
from hab_cases.agreement import LOG_FORMAT, read_verdicts
from hab_models.asking import CheckedModel
from hab_models.batch import BatchSummary, run_batch
from hab_models.budget import Budget
from hab_models.known_verdicts import Item, KnownVerdicts, Measure, Question

UNANSWERED = "unanswered"

#: A subject, an item, and the label that someone gave it.
type Rating = tuple[str, Item, str | None]


class Replies:
    """One model's labels. Each question's are appended to `log` as they arrive, and are never paid for twice."""

    def __init__(self, settings: hab.ModelSettings, log: Path | None) -> None:
        self._settings = settings
        self._log = log
        self._labels = read_verdicts(log) if log else {}

    def ratings(self, questions: Sequence[Question]) -> list[Rating]:
        """A question that never reached the model has none."""
        return [
            (question.subject, item, label)
            for question in questions
            if (labels := self._labels.get(self._key(question))) is not None
            for item, label in zip(question.items, labels, strict=True)
        ]

    async def collect(self, questions: Sequence[Question], concurrency: int, budget: Budget) -> BatchSummary:
        missing = {key: question for question in questions if (key := self._key(question)) not in self._labels}

        async def ask(key: str, meter: hab_models.Meter) -> None:
            question = missing[key]
            try:
                async with provider.model(meter) as model:
                    labels = list(await question.ask(CheckedModel(model)))
            except hab.Stop:  # The model's own limit, such as its context.
                labels = [None] * len(question.items)
            self._labels[key] = labels
            if self._log:
                line = {"format": LOG_FORMAT, "key": key, "judge": self._settings.id, "subject": question.subject}
                known = [item.known for item in question.items]
                append_json(self._log, hab.redact(line | {"known": known, "judged": labels}))

        async with hab_models.Provider(self._settings) as provider:
            with progress("Judging", len(missing)) as advance:
                return await run_batch(missing, ask, concurrency=concurrency, budget=budget, advance=advance)

    def _key(self, question: Question) -> str:
        model = self._settings
        asked = [model.id, model.base_url, model.reasoning_effort, model.temperature, model.extra_body]
        return hashlib.sha256(dump_json([*asked, model.max_tokens, question.identity])).hexdigest()[:32]


def summarise(known: KnownVerdicts, ratings: Sequence[Rating], model: str) -> dict[str, Any]:
    """Every rater is scored on the items that reached the model. An item that it left unanswered is a disagreement."""
    raters = {model: ratings, **dict(_baselines(ratings))}
    figures = [
        {"rater": name, **{measure.name: _agreement(rated, measure) for measure in known.measures}}
        for name, rated in raters.items()
    ]
    headline = _agreement(ratings, known.measures[0])
    confusion: dict[str, Counter[str]] = {}
    for _, item, label in ratings:
        confusion.setdefault(item.known, Counter())[label or UNANSWERED] += 1
    return {
        "judge": model,
        **{key: known.facts[key] for key in ("dataset", "licence", "credit") if key in known.facts},
        "n_judged": len(ratings),
        "n_unanswered": sum(label is None for _, _, label in ratings),
        "n_error": sum(len(question.items) for question in known.questions) - len(ratings),
        "n_patients": len({subject for subject, _, _ in ratings}),
        "agreement": headline["agreement"],
        "interval": headline["interval"],
        "raters": figures,
        "measures": {measure.name: measure.description for measure in known.measures},
        "confusion": dict(sorted(confusion.items())),
        "notes": list(known.notes),
    }


def _baselines(ratings: Sequence[Rating]) -> Iterator[tuple[str, list[Rating]]]:
    """The data set's other raters, and the best answers that read nothing."""

    def rated(label_of: Callable[[Item], str | None]) -> list[Rating]:
        return [(subject, item, label_of(item)) for subject, item, _ in ratings]

    def commonest(kind: str | None) -> str:
        return Counter(item.known for item in items if kind in (None, item.kind)).most_common(1)[0][0]

    if not (items := [item for _, item, _ in ratings]):
        return
    for name in items[0].others:
        yield name, [(subject, item, item.others.get(name)) for subject, item, _ in ratings]
    constant, by_kind = commonest(None), {kind: commonest(kind) for kind in {item.kind for item in items}}
    yield f'always "{constant}"', rated(lambda _: constant)
    if len(by_kind) > 1:
        yield "commonest label of each kind", rated(lambda item: by_kind[item.kind])


def _agreement(ratings: Sequence[Rating], measure: Measure) -> dict[str, Any]:
    by_subject: dict[str, list[bool]] = {}
    for subject, item, label in ratings:
        if measure.includes(item):
            agrees = label is not None and measure.meaning(label) == measure.meaning(item.known)
            by_subject.setdefault(subject, []).append(agrees)
    groups = [(sum(each), len(each)) for each in by_subject.values()]
    total = sum(size for _, size in groups)
    rate = sum(hits for hits, _ in groups) / total if total else None
    return {"n": total, "agreement": rate, "interval": clustered_interval(groups)}


def clustered_interval(groups: Sequence[tuple[int, int]]) -> tuple[float, float] | None:
    """A 95% interval for a share, from each group's hits and size: Clopper-Pearson at an effective sample size.

    This is Korn and Graubard's method, but a share of 0 or 1 counts each group once, since it shows no spread.
    """
    from scipy.special import betaincinv, stdtrit

    if len(groups) < 2:
        return None
    total = sum(size for _, size in groups)
    rate = sum(hits for hits, _ in groups) / total
    spread = math.fsum((hits - rate * size) ** 2 for hits, size in groups)
    variance = spread / total**2 * len(groups) / (len(groups) - 1)
    few_groups = float(stdtrit(total - 1, 0.975) / stdtrit(len(groups) - 1, 0.975)) ** 2
    size = min(total, rate * (1 - rate) / variance * few_groups) if variance else len(groups)
    hits, misses = size * rate, size * (1 - rate)
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0
    high = 1 - float(betaincinv(misses, hits + 1, 0.025)) if misses else 1.0
    return low, high


def print_summary(summary: hab.Json) -> None:
    def cell(figure: hab.Json) -> str | None:
        if figure["agreement"] is None:
            return None
        interval = " ({:.1%} to {:.1%})".format(*figure["interval"]) if figure["interval"] else ""
        return f"{figure['agreement']:.1%}{interval}"

    measures, own = summary["measures"], summary["raters"][0]
    print(
        f"{summary['dataset']}: {count(summary['n_judged'], 'verdict')} on {count(summary['n_patients'], 'patient')}\n"
    )
    header = ["agreement (95% interval)", *(f"{name} (n={own[name]['n']:,})" for name in measures)]
    print_table(header, ([rater["rater"], *(cell(rater[name]) for name in measures)] for rater in summary["raters"]))
    print()
    confusion = summary["confusion"]
    given = sorted({label for counts in confusion.values() for label in counts})
    print_table(
        ["known \\ model", *given], ([known, *(row[label] for label in given)] for known, row in confusion.items())
    )
    print()
    lines = [f"{name}: {description}" for name, description in measures.items()]
    lines.append(f"Unanswered: {summary['n_unanswered']:,}. Each counts as a disagreement.")
    print("\n".join([*lines, *summary["notes"], *filter(None, [summary.get("credit")])]))
