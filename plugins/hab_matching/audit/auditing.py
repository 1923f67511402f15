"""`hab audit`: asking an auditor for the missing votes, and storing them."""

import asyncio
import hashlib
import json
import shlex
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import attrs
import click
from attrs import frozen

import hab
import hab_models
from hab.cli import Choice
from hab.terminal import count, dollars, printable, progress, say
from hab_matching.audit import planning
from hab_matching.audit.outcomes import show_summary, summarise, topic_outcomes
from hab_matching.audit.planning import (
    USUAL_CALL,
    Sampling,
    Topic,
    VoteRequest,
    check_criteria,
    estimate_calls,
    fetch,
    missing_votes,
)
from hab_matching.audit.votes import NO_VERDICTS, VERDICTS, StoredVote, Voter, appending, read_votes
from hab_matching.catalog import Catalog, open_sources
from hab_models.asking import CheckedModel, choose_model, options_affecting_answers, plugin_options
from hab_models.batch import BatchSummary, budget_for, run_batch
from hab_models.budget import Budget

_MAX_REASON_CHARS = 2000


@frozen
class AuditorSetup:
    """An auditor, with its model if it has one."""

    auditor: hab.Auditor
    settings: hab.ModelSettings | None
    voter: Voter


@frozen(kw_only=True)
class Audit:
    """The settings of one `hab audit`."""

    choice: Choice
    topics: Sequence[Topic]
    #: The path of each folder source, so that `hab index` can find it again.
    folders: dict[str, str]
    setup: AuditorSetup
    sampling: Sampling
    min_confidence: float
    min_gold: int
    as_json: bool


def choose_auditor(name: str, model: str | None, options: hab.Json, topics: Sequence[Topic]) -> AuditorSetup:
    auditor = hab.registry().auditor(name, plugin_options(options))
    restricted = any(topic.judged.source.restricted for topic in topics)
    settings = choose_model(f"auditor {name}", auditor.needs_model, model, options, restricted=restricted)
    voter = Voter(
        auditor.name,
        auditor.version,
        settings.id if settings else None,
        _fingerprint(options_affecting_answers(options)),
    )
    return AuditorSetup(auditor, settings, voter)


def choose_topics(choice: Choice, wanted: str | None) -> tuple[list[Topic], dict[str, str]]:
    planning.check_suite(choice)
    names = choice.selection.sources
    if not names:
        return planning.narrow(planning.topics_of(Catalog(choice.selection)), wanted, choice), {}
    sources = open_sources(names)
    installed = {source.name for source in hab.registry().sources()}
    folders = {
        judged.source.name: str(Path(name).expanduser().absolute())
        for name, judged in zip(names, sources, strict=True)
        if name not in installed
    }
    if not (topics := [Topic(judged, topic) for judged in sources for topic in judged.grades]):
        raise hab.HabError("There are no judgments to audit yet.", "`hab review` makes a sheet for the first ones.")
    return planning.narrow(topics, wanted, choice), folders


def show_plan(audit: Audit, out: Path | None) -> None:
    settings = audit.setup.settings
    n_votes = sum(len(audit.sampling.trials(topic)) for topic in audit.topics) * audit.sampling.votes
    n_open, calls = _estimate(audit, read_votes([out]) if out and out.exists() else [])
    calls = [attrs.evolve(call, cost_usd=hab_models.cost(settings, call)) for call in calls] if settings else []
    total = sum(calls, hab.Usage())
    if audit.as_json:
        counts = {"n_topics": len(audit.topics), "n_votes": n_votes, "n_open": n_open, "n_calls": len(calls)}
        click.echo(json.dumps(counts | _usage(total), indent=2))
        return
    click.echo(f"{count(len(audit.topics), 'topic')} and {count(n_votes, 'vote')}, with {n_open:,} still to ask for.")
    if settings:
        click.echo(printable(f"{count(len(calls), 'call')} to {settings.id}: about {_describe(total)}."))
        click.echo(f"That allows {USUAL_CALL.output_tokens} output tokens a call. A model that reasons will use more.")


def _estimate(audit: Audit, votes: Sequence[StoredVote]) -> tuple[int, list[hab.Usage]]:
    """How many votes are missing, and the estimated tokens of each call for them."""
    setup, sampling = audit.setup, audit.sampling
    try:
        fetch(audit.topics, sampling)
    except (hab.HabError, hab.Fault) as error:
        say(f"Warning: the records cannot be read, so each is taken to be of the usual length. {error}")
        pairs = [(*topic.key, trial) for topic in audit.topics for trial in sampling.trials(topic)]
        slots = {(setup.voter, *pair, vote) for pair in pairs for vote in range(sampling.votes)}
        n_open = len(slots - {vote.slot for vote in votes if sampling.accepts(vote)})
        return n_open, [USUAL_CALL] * n_open
    check_criteria(audit.topics, sampling, setup.voter)
    n_open = sum(1 for _ in missing_votes(audit.topics, sampling, setup.voter, votes))
    requests = missing_votes(audit.topics, sampling, setup.voter, votes)
    return n_open, asyncio.run(estimate_calls(setup.auditor, setup.settings, requests)) if setup.settings else []


def run_audit(audit: Audit, out: Path, *, concurrency: int, max_cost: float | None) -> bool:
    """Ask for the missing votes, and print the summary. Returns whether the audit is complete."""
    settings = audit.setup.settings
    budget = budget_for(settings, max_cost)
    if settings:
        hab_models.require_key(settings)
    known = planning.known_rows(audit.topics, audit.choice)
    with appending(out) as append:
        fetch(audit.topics, audit.sampling)
        check_criteria(audit.topics, audit.sampling, audit.setup.voter)
        votes = read_votes([out])
        n_open = sum(1 for _ in missing_votes(audit.topics, audit.sampling, audit.setup.voter, votes))
        batch = asyncio.run(_ask_all(audit, votes, n_open, append, concurrency, budget))
    keys = {topic.key for topic in audit.topics}
    outcomes = topic_outcomes(
        (vote for vote in read_votes([out]) if (vote.source, vote.topic_id) in keys), audit.min_confidence
    )
    summary = summarise(outcomes, known, min_gold=audit.min_gold, min_confidence=audit.min_confidence)
    n_left = n_open - batch.n_done
    show_summary(
        {**summary, "n_new_votes": batch.n_done, "n_open": n_left, **_usage(batch.usage)}, as_json=audit.as_json
    )
    say(f"{count(batch.n_done, 'new vote')} in {out}" + (f": {_describe(batch.usage)}." if settings else "."))
    if n_left:
        say(f"{count(n_left, 'vote')} still to ask for. {batch.why_unfinished}")
        say("Run the same command again to continue.")
    elif any(outcome.clean for outcome in outcomes):
        say(f"Next: hab index --audit {shlex.quote(str(out))} --out index.jsonl")
    return not n_left


async def _ask_all(
    audit: Audit,
    stored: Sequence[StoredVote],
    n_open: int,
    append: Callable[[StoredVote], None],
    concurrency: int,
    budget: Budget,
) -> BatchSummary:
    setup = audit.setup

    async def work(request: VoteRequest, meter: hab_models.Meter) -> None:
        vote = await ask(setup.auditor, request, provider, meter)
        append(_stored_vote(audit, request, vote, meter.usage))

    requests = missing_votes(audit.topics, audit.sampling, setup.voter, stored)
    async with hab_models.Provider(setup.settings) if setup.settings else nullcontext() as provider:
        with progress("Auditing", n_open) as advance:
            return await run_batch(requests, work, concurrency=concurrency, budget=budget, advance=advance)


def _stored_vote(audit: Audit, request: VoteRequest, vote: hab.Vote, usage: hab.Usage) -> StoredVote:
    topic, judged = request.topic, request.topic.judged
    return StoredVote(
        source=judged.source.name,
        year=judged.source.year,
        topic_id=topic.id,
        nct_id=request.trial,
        grade=judged.grades[topic.id][request.trial],
        vote=request.vote,
        votes=audit.sampling.votes,
        sampled=len(audit.sampling.positives(topic)),
        min_confidence=audit.min_confidence,
        input_sha256=request.input_sha256,
        folder=audit.folders.get(judged.source.name),
        **attrs.asdict(vote),
        **attrs.asdict(audit.setup.voter),
        **_usage(usage),
    )


def _fingerprint(options: hab.Json) -> str:
    return hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()[:12] if options else ""


def _usage(usage: hab.Usage) -> dict[str, Any]:
    return {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "cost_usd": usage.cost_usd}


def _describe(usage: hab.Usage) -> str:
    cost = "an unknown cost" if usage.cost_usd is None else f"a cost of {dollars(usage.cost_usd)}"
    return f"{usage.input_tokens:,} input and {usage.output_tokens:,} output tokens, at {cost}"


async def ask(
    auditor: hab.Auditor, request: VoteRequest, provider: hab_models.Provider | None, meter: hab_models.Meter
) -> hab.Vote:
    """A validated vote. Raises `Fault` if the auditor or its model fails, so that the vote is asked for again later."""
    if request.record is None:
        return hab.Vote("abstain", reason="The corpus has no record of this trial.")
    try:
        async with provider.model(meter) if provider else nullcontext() as model:
            checked = CheckedModel(model) if model else None
            vote = await auditor.vote(request.note, request.record, checked)
        if checked and not checked.was_whole and vote.verdict in VERDICTS:
            vote = hab.Vote("parse_error", reason=f"The reply stopped for {checked.last_finish}.")
        if vote.verdict not in VERDICTS + NO_VERDICTS or not 0 <= vote.confidence <= 1:
            vote = hab.Vote("parse_error", reason=f"The auditor gave {vote!r}.")
        return hab.Vote(vote.verdict, float(vote.confidence), hab.redact(vote.reason)[:_MAX_REASON_CHARS])
    except hab.Stop as stop:
        return hab.Vote("abstain", reason=f"The model could not be asked: {stop.reason}.")
    except hab.Fault as fault:
        if fault.kind != hab.Ending.FILTERED:
            raise
        return hab.Vote("abstain", reason="The provider's filter refused the question.")
    except Exception as error:
        raise hab.Fault(hab.Ending.JUDGE, f"The auditor {auditor.name} raised {error!r}.") from error
