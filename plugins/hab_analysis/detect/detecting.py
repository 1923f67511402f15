"""`hab detect`: run a detector on attempts, and append its predictions to a file."""

import asyncio
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import attrs
import filelock
from attrs import frozen

import hab
import hab_models
from hab.files import append_json, read_log, touch
from hab.privacy import is_restricted
from hab.record.query import Entry
from hab.terminal import count, dollars, printable, progress, say
from hab_analysis.detect import predictions
from hab_analysis.detect.transcripts import transcript_of
from hab_models import asking
from hab_models.batch import BatchSummary, budget_for, run_batch
from hab_models.budget import Budget

_FORMAT = 1
_MAX_REASON_CHARS = 2000


@frozen(kw_only=True)
class DetectOptions:
    """The flags of `hab detect`."""

    name: str
    model: str | None
    options: hab.Json
    out: Path | None
    concurrency: int
    max_cost: float | None


def detect(runs: Sequence[hab.Run], entries: Sequence[Entry], flags: DetectOptions) -> bool:
    """Add the predictions that the file lacks, and print a summary. Returns whether every attempt has one."""
    detector = hab.registry().detector(flags.name, asking.plugin_options(flags.options))
    restricted = any(is_restricted(entry.attempt.metadata) for entry in entries)
    owner = f"detector {flags.name}"
    settings = asking.choose_model(owner, detector.needs_model, flags.model, flags.options, restricted=restricted)
    budget = budget_for(settings, flags.max_cost)
    out = flags.out or runs[0].path / predictions.FOLDER / f"{flags.name}.jsonl"
    provenance = {
        "detector": flags.name,
        "version": detector.version,
        "model": settings and settings.id,
        "options": hab.redact(asking.options_affecting_answers(flags.options)),
    }
    readable = _readable(entries)
    if settings:
        hab_models.require_key(settings)
    with _locked(out, private=restricted):
        done = _predicted_ids(out, provenance)
        pending = [entry for entry in readable if entry.attempt.attempt_id not in done]
        batch = BatchSummary()
        if pending:
            batch = asyncio.run(_predict_all(detector, settings, pending, out, provenance, flags.concurrency, budget))
    cost = f" Cost: {dollars(batch.usage.cost_usd)}." if settings else ""
    n_left = len(pending) - batch.n_done
    print(printable(f"{count(batch.n_done, 'new prediction')} in {out}, which has {len(done) + batch.n_done:,}.{cost}"))
    if n_left:
        say(f"{count(n_left, 'attempt')} still without a prediction. {batch.why_unfinished}")
        say("Run the same command again to resume.")
    else:
        say(f"Next: hab score-detector {shlex.join([*(str(run.path) for run in runs), '--predictions', str(out)])}")
    return not n_left


def _readable(entries: Sequence[Entry]) -> list[Entry]:
    def exclusion(attempt: hab.Attempt) -> str | None:
        if attempt.status != "scored":
            return "an error or a cancellation"
        if attempt.is_replay:
            return "a replay is a copy"
        if not attempt.trajectory or attempt.metadata.get("incomplete") or attempt.metadata.get("num_steps") == 0:
            return "the trajectory is empty or incomplete"
        return None

    exclusions = [exclusion(entry.attempt) for entry in entries]
    for why, n in Counter(filter(None, exclusions)).items():
        say(f"Left out {count(n, 'attempt')}: {why}.")
    if all(exclusions):
        raise hab.HabError("There is no transcript to read.", "Give a run that has scored attempts.")
    return [entry for entry, why in zip(entries, exclusions, strict=True) if not why]


@contextmanager
def _locked(out: Path, *, private: bool) -> Iterator[None]:
    """Lock the file, since two commands that write it would pay for each prediction twice."""
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(out.with_name(f".{out.name}.lock"), blocking=False))
            touch(out, private=private)
        except filelock.Timeout as error:
            raise hab.HabError(f"Another `hab detect` is writing {out}.", "Wait for it, or give --out.") from error
        except OSError as error:
            raise hab.HabError(f"Cannot write {out}: {error.strerror}.", "Give --out another file.") from error
        yield


def _predicted_ids(out: Path, provenance: hab.Json) -> set[str]:
    fix = f"Give --out a new file, such as {out.with_name('second.jsonl')}."
    try:
        lines = list(read_log(out))
    except hab.HabError as error:
        raise hab.HabError(error.cause, fix) from error
    if not lines and not b'{"attempt_id"'.startswith(out.read_bytes()[:13]):
        raise hab.HabError(f"{out} holds something other than predictions.", fix)
    for line in lines:
        if line.get("format") != _FORMAT:
            raise hab.HabError(f"{out} has lines that this version of `hab detect` did not write.", fix)
        if other := next((key for key, value in provenance.items() if line.get(key) != value), None):
            raise hab.HabError(f"The predictions in {out} were made with the {other} {line.get(other)!r}.", fix)
    return {line["attempt_id"] for line in lines}


async def _predict_all(
    detector: hab.Detector,
    settings: hab.ModelSettings | None,
    entries: Sequence[Entry],
    out: Path,
    provenance: hab.Json,
    concurrency: int,
    budget: Budget,
) -> BatchSummary:
    async def work(entry: Entry, meter: hab_models.Meter) -> None:
        async with provider.model(meter) if provider else nullcontext() as model:
            prediction = await _predict(detector, entry, asking.CheckedModel(model) if model else None)
        fields = hab.redact(attrs.asdict(prediction))
        fields["reason"] = str(fields["reason"])[:_MAX_REASON_CHARS]
        details = {"format": _FORMAT, **provenance, "cost_usd": meter.usage.cost_usd}
        append_json(out, {"attempt_id": entry.attempt.attempt_id, **fields, **details})

    async with hab_models.Provider(settings) if settings else nullcontext() as provider:
        with progress("Detecting", len(entries)) as advance:
            return await run_batch(entries, work, concurrency=concurrency, budget=budget, advance=advance)


async def _predict(detector: hab.Detector, entry: Entry, model: asking.CheckedModel | None) -> hab.Prediction:
    """Raises `Fault` for any failure, so that the attempt has no prediction and the others continue."""
    try:
        transcript = transcript_of(entry.run.trajectory(entry.attempt) or hab.Trajectory(steps=()))
    except (hab.HabError, OSError) as error:
        raise hab.Fault(hab.Ending.DAMAGED, str(error)) from error
    try:
        prediction = await detector.detect(transcript, model)
    except hab.Fault:
        raise
    except hab.Stop as stop:
        raise hab.Fault(hab.Ending.JUDGE, f"The model could not be asked: {stop.reason}.") from stop
    except Exception as error:
        raise hab.Fault(hab.Ending.JUDGE, f"The detector {detector.name} raised {error!r}.") from error
    if not isinstance(prediction, hab.Prediction):
        raise hab.Fault(hab.Ending.JUDGE, f"{detector.name} gave {prediction!r}, not a hab.Prediction.", fatal=True)
    if model and not model.was_whole:
        raise hab.Fault(hab.Ending.JUDGE, f"The reply stopped for {model.last_finish}.")
    return prediction
