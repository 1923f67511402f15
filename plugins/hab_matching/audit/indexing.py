"""`hab index`: rows from an audit, or from the judgments alone."""

import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import attrs
import click
from attrs import frozen

import hab
from hab.cli import Choice
from hab.terminal import count, printable, progress, say
from hab_matching import pseudonyms, recipe
from hab_matching.audit import planning
from hab_matching.audit.outcomes import show_summary, summarise, topic_outcomes
from hab_matching.audit.planning import Topic
from hab_matching.audit.votes import StoredVote, read_votes
from hab_matching.catalog import Catalog, open_sources
from hab_matching.index import UNAUDITED, IndexRow, published_rows, read_index
from hab_matching.review.decisions import correct_rows


@frozen(kw_only=True)
class IndexOptions:
    """The flags of `hab index`."""

    choice: Choice
    topics: str | None
    audits: tuple[Path, ...]
    corrections: tuple[Path, ...]
    merge: Path | None
    out: Path
    provenance: Path | None
    min_gold: int
    min_confidence: float | None
    drop_doubtful: bool
    share_restricted: bool
    as_json: bool


@frozen
class _Draft:
    """A topic's gold candidates, before checking which of them have a record."""

    topic: Topic
    candidates: Collection[str]
    gold_source: str
    doubtful: Collection[str] = ()


def write(options: IndexOptions) -> None:
    _check(options)
    votes = pseudonyms.reveal_votes(read_votes(options.audits), open_sources(options.choice.selection.sources))
    names = _source_names(options, votes)
    base = pseudonyms.reveal(read_index(options.merge), open_sources(names)) if options.merge else []
    rows = _audited_rows(options, votes, base) if options.audits else _given_rows(options)
    if not rows:
        raise hab.HabError(
            f"No topic has {count(options.min_gold, 'gold trial')}, so there is no row to write.",
            "Audit a larger --sample-per-topic with a model, or lower --min-gold or --min-confidence.",
        )
    merged = _merge(base, rows)
    catalog = Catalog(hab.Selection(sources=names))
    if options.corrections:
        merged = correct_rows(merged, catalog, options.corrections)
    pseudonyms.write_rows(options.out, merged, catalog.source, options.share_restricted)
    if not (options.as_json and options.audits):
        click.echo(printable(f"Wrote {count(len(merged), 'row')} to {options.out}."))
    sources = "".join(f" --source {shlex.quote(name)}" for name in names)
    say(f"Next: hab build{sources} --index {shlex.quote(str(options.out))}")


def _check(options: IndexOptions) -> None:
    planning.check_suite(options.choice)
    if not options.audits and (options.provenance or options.drop_doubtful or options.min_confidence is not None):
        raise hab.HabError(
            "--provenance, --drop-doubtful and --min-confidence apply only to an audit.", "Add --audit FILE."
        )
    _check_replaceable(options.out, "an index", read_index)
    if provenance := options.provenance:
        if provenance.resolve() in {path.resolve() for path in (options.out, *options.audits)}:
            raise hab.HabError(f"{provenance} is also given as --out or --audit.", "Give --provenance a separate file.")
        _check_replaceable(provenance, "provenance", _read_provenance)


def _check_replaceable(path: Path, kind: str, read: Callable[[Path], object]) -> None:
    try:
        if path.exists() and path.stat().st_size:
            read(path)
    except hab.HabError as error:
        raise hab.HabError(f"{path} exists, and is not {kind}.", "Give another path, or remove it.") from error


def _read_provenance(path: Path) -> None:
    if any(vote.reason or vote.input_tokens for vote in read_votes([path])):
        raise hab.HabError(f"{path} is an audit.")


def _given_rows(options: IndexOptions) -> list[IndexRow]:
    """The rows that `hab build` would use, with missing records noted in the unaudited rows."""
    # --limit counts among the --topics.
    catalog = Catalog(options.choice.selection if options.topics else options.choice.narrowed)
    rows = {(row.source, row.topic): row for row in catalog.rows.values()}
    topics = [Topic(catalog.source(row), row.topic, row) for row in rows.values()]
    topics = planning.narrow(topics, options.topics, options.choice)
    # A pool that the source picks is not drawn, and the corrections may give it its first gold.
    fixed = {t.key for t in topics if rows[t.key].origin or (options.corrections and t.judged.picked(t.id))}
    kept = [row for key, row in rows.items() if key in fixed]
    kept = [
        row
        for row in kept
        if options.corrections
        or row.corrections
        or len(row.gold) >= options.min_gold
        or catalog.source(row).picked_for(row)
    ]
    drafts = [_Draft(topic, topic.judged.eligible(topic.id), UNAUDITED) for topic in topics if topic.key not in fixed]
    # A picked pool gets a row even with few eligible trials, or none.
    picked = [draft for draft in drafts if draft.topic.judged.picked(draft.topic.id)]
    drawn = [draft for draft in drafts if not draft.topic.judged.picked(draft.topic.id)]
    return [*kept, *_draw(picked, 0), *_draw(drawn, options.min_gold)]


def _audited_rows(options: IndexOptions, votes: Sequence[StoredVote], base: Sequence[IndexRow]) -> list[IndexRow]:
    if not votes:
        raise hab.HabError(f"{options.audits[0]} has no votes.", "Run `hab audit` first.")
    topics = {topic.key: topic for topic in _audited_topics(options, votes)}
    votes = [vote for vote in votes if (vote.source, vote.topic_id) in topics]
    _check_grades(votes, topics)
    min_confidence = votes[-1].min_confidence if options.min_confidence is None else options.min_confidence
    outcomes = topic_outcomes(votes, min_confidence)
    if options.drop_doubtful and not any(outcome.negatives for outcome in outcomes):
        raise hab.HabError("The audit has no votes on distractors.", "Run `hab audit` again with --negatives.")
    known = base or planning.known_rows(list(topics.values()), options.choice)
    show_summary(
        summarise(outcomes, known, min_gold=options.min_gold, min_confidence=min_confidence), as_json=options.as_json
    )
    if pending := sum(outcome.pending for outcome in outcomes):
        say(f"Warning: the audit is unfinished. Votes are lacking for {count(pending, 'trial')}, and none is gold.")
    if options.provenance:
        stamped = [attrs.evolve(vote, min_confidence=min_confidence) for vote in votes]
        sources = {topic.judged.source.name: topic.judged for topic in topics.values()}
        pseudonyms.write_votes(options.provenance, stamped, sources, options.share_restricted)
    drafts = [
        _Draft(
            topics[outcome.source, outcome.topic],
            outcome.clean,
            outcome.gold_source,
            outcome.doubtful_negatives if options.drop_doubtful else (),
        )
        for outcome in outcomes
    ]
    return list(_draw(drafts, options.min_gold))


def _source_names(options: IndexOptions, votes: Sequence[StoredVote]) -> tuple[str, ...]:
    return options.choice.selection.sources or tuple({b.source: b.folder or b.source for b in votes}.values())


def _audited_topics(options: IndexOptions, votes: Sequence[StoredVote]) -> list[Topic]:
    audited = {(vote.source, vote.topic_id) for vote in votes}
    sources = open_sources(_source_names(options, votes))
    topics = [Topic(judged, topic) for judged in sources for topic in judged.grades]
    if not (topics := [topic for topic in topics if topic.key in audited]):
        raise hab.HabError(
            f"The audit has no vote on a topic of {' or '.join(judged.source.name for judged in sources)}.",
            f"Its votes are on {', '.join(sorted({source for source, _ in audited}))}. Check --source.",
        )
    return planning.narrow(topics, options.topics, options.choice)


def _check_grades(votes: Sequence[StoredVote], topics: dict[tuple[str, str], Topic]) -> None:
    for vote in votes:
        grade = topics[vote.source, vote.topic_id].judged.grades[vote.topic_id].get(vote.nct_id)
        if (grade == recipe.ELIGIBLE) != (vote.grade == recipe.ELIGIBLE):
            raise hab.HabError(
                f"{vote.nct_id} had grade {vote.grade} for topic {vote.topic_id} when it was audited, and "
                f"{vote.source} now gives it {'none' if grade is None else grade}.",
                "Use the judgments that were audited, or remove that trial's lines from the audit.",
            )


def _draw(drafts: Sequence[_Draft], min_gold: int) -> Iterator[IndexRow]:
    drafts = [draft for draft in drafts if len(draft.candidates) >= min_gold]
    for judged in {draft.topic.judged.source.name: draft.topic.judged for draft in drafts}.values():
        source_drafts = [draft for draft in drafts if draft.topic.judged is judged]
        rows = [judged.draw(d.topic.id, d.candidates, d.gold_source, doubtful=d.doubtful) for d in source_drafts]
        wanted = {trial for row in rows for trial in judged.trials(row)}
        try:
            judged.source.fetch(wanted)
        except (hab.HabError, hab.Fault) as error:
            say(f"Warning: the corpus of {judged.source.name} was not checked for missing records. {error}")
            say("A task with a missing record will refuse to build until `hab index` has seen the corpus.")
            yield from rows
            continue
        with progress("Checking records", len(source_drafts)) as advance:
            for draft in source_drafts:
                row = judged.draw_from_corpus(
                    draft.topic.id, draft.candidates, draft.gold_source, doubtful=draft.doubtful
                ).row
                advance(1)
                if len(row.gold) >= min_gold:
                    yield row
                else:
                    say(f"{row.task_id} gets no row: only {len(row.gold)} of its gold trials have a record.")


def _merge(base: Sequence[IndexRow], rows: Sequence[IndexRow]) -> list[IndexRow]:
    """A new row replaces the row of its name, unless that is a published task or would lose its audit or review."""
    merged = {row.task_id: row for row in base}
    kept = 0
    for row in rows:
        old = merged.get(row.task_id)
        if old and (old.source, old.topic) != (row.source, row.topic):
            raise hab.HabError(f"{old.origin}: {row.task_id} is a task of {old.source} there.", "Keep two indexes.")
        loses_work = old and (
            row.gold_source == UNAUDITED != old.gold_source or {*old.corrections} - {*row.corrections}
        )
        if old != row and (loses_work or (old in published_rows() and not row.corrections)):
            kept += 1
        else:
            merged[row.task_id] = row
    if kept:
        say(f"Kept {count(kept, 'row')} of the merged index: no published task, audit or review is overwritten.")
    return list(merged.values())
