"""Measuring a judge against answers whose verdicts are known."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

import hab
import hab_models
from hab.files import append_json, dump_json, read_log, touch
from hab.files.sources import read_records
from hab.terminal import progress
from hab_cases.judging import RUBRICS, judge_answer
from hab_models.batch import BatchSummary, run_batch
from hab_models.budget import Budget

LOG_FORMAT = 1
_BOOLEANS = {"true": True, "1": True, "correct": True, "false": False, "0": False, "incorrect": False}


@frozen
class Example:
    """An answer whose verdict is known."""

    kind: str
    reference: str
    answer: str
    correct: bool


def read_examples(path: Path) -> list[Example]:
    examples = []
    for place, record in read_records(path):
        reference, answer, kind = record.get("reference"), record.get("answer"), str(record.get("kind", "diagnosis"))
        correct = _BOOLEANS.get(str(record.get("correct")).strip().lower())
        if not (isinstance(reference, str) and isinstance(answer, str)) or correct is None or kind not in RUBRICS:
            fix = "Give the texts `reference` and `answer`, `correct` as true or false, and any `kind` as "
            raise hab.HabError(f"{place}: not a valid verdict record.", f"{fix}{' or '.join(RUBRICS)}.")
        examples.append(Example(kind, reference, answer, correct))
    if not examples:
        raise hab.HabError(f"{path} has no verdicts.", "Is it the right file?")
    return examples


class JudgedAnswers:
    """One judge's verdicts. Each verdict is appended to `log` as it arrives, and is never paid for twice."""

    def __init__(self, settings: hab.ModelSettings, log: Path | None) -> None:
        self._settings = settings
        self._log = log
        self._verdicts: dict[str, bool] = read_verdicts(log) if log else {}

    def verdict(self, example: Example) -> bool | None:
        return self._verdicts.get(self._key(example))

    async def judge(self, examples: Sequence[Example], concurrency: int, budget: Budget) -> BatchSummary:
        missing = {self._key(example): example for example in examples if self.verdict(example) is None}

        async def ask(key: str, meter: hab_models.Meter) -> None:
            example = missing[key]
            async with provider.model(meter) as model:
                verdict = await judge_answer(model, example.kind, example.reference, example.answer)
            self._verdicts[key] = verdict.correct
            if self._log:
                line = {"format": LOG_FORMAT, "key": key, "judge": self._settings.id, **attrs.asdict(example)}
                append_json(self._log, hab.redact(line | {"judged": verdict.correct, "reason": verdict.reason}))

        async with hab_models.Provider(self._settings) as provider:
            with progress("Judging", len(missing)) as advance:
                return await run_batch(missing, ask, concurrency=concurrency, budget=budget, advance=advance)

    def _key(self, example: Example) -> str:
        model = self._settings
        asked = [model.id, model.reasoning_effort, model.temperature, model.extra_body, RUBRICS[example.kind]]
        return hashlib.sha256(dump_json([*asked, example.reference, example.answer])).hexdigest()[:32]


def read_verdicts(log: Path) -> dict[str, Any]:
    lines = list(read_log(log))
    is_other_file = log.exists() and log.stat().st_size and not lines and not log.read_bytes().startswith(b'{"format"')
    if is_other_file or any(line.get("format") != LOG_FORMAT or "judged" not in line for line in lines):
        raise hab.HabError(f"{log} holds something other than a judge's verdicts.", "Give another --out.")
    touch(log, private=True)  # It quotes the answers.
    return {line["key"]: line["judged"] for line in lines}


def summarise(examples: Sequence[Example], verdict: Callable[[Example], bool | None]) -> dict[str, Any]:
    """Agreement and Cohen's kappa over the judged answers. A missing verdict is an error, not a disagreement."""
    pairs = Counter((example.correct, verdict(example)) for example in examples)
    both, neither, lenient, strict = pairs[True, True], pairs[False, False], pairs[False, True], pairs[True, False]
    judged = both + neither + lenient + strict
    denominator = (both + lenient) * (lenient + neither) + (both + strict) * (strict + neither)
    return {
        "n_judged": judged,
        "n_error": len(examples) - judged,
        "agreement": (both + neither) / judged if judged else None,
        "kappa": 2 * (both * neither - lenient * strict) / denominator if denominator else None,
        "both_correct": both,
        "both_incorrect": neither,
        "only_judge_correct": lenient,
        "only_file_correct": strict,
    }
