"""What a user should know of a selection: what was left out, and where a verdict would say little."""

from collections.abc import Iterator, Sequence

from hab.record.query import split
from hab.terminal import count, listed
from hab_matching import recipe
from hab_matching.catalog import Catalog
from hab_matching.index import Row
from hab_matching.pools import JudgedSource
from hab_matching.review.corrections import gold_with, new_grades


def on_selection(catalog: Catalog) -> Iterator[str]:
    for judged in catalog.chosen:
        rows = [row for row in catalog.rows.values() if row.source == judged.source.name]
        tasks = [task for task in catalog.tasks.values() if task.source == judged.source.name]
        shipped = judged.source.index()
        if shipped and tasks[0].origin.startswith(str(shipped)):
            # Naming the other topics could take a download.
            yield f"{judged.source.name}: only the topics that have a row in its own index have a task."
        else:
            yield from _on_topics_without_task(judged, {task.topic for task in tasks})
        yield from on_tasks(judged, rows)


def on_tasks(judged: JudgedSource, rows: Sequence[Row]) -> Iterator[str]:
    source = judged.source
    name, cutoff, facts = source.name, source.cutoff, source.task_metadata()
    if source.restricted:
        yield f"{name} is restricted: it goes only to a model that you name, and to no trace or dataset by default."
    if "registry_date" in facts:
        yield f"{name}: its studies were fetched from ClinicalTrials.gov on {facts['registry_date']}."
    if "pool_source" in facts:
        yield from _on_retrieval(judged, rows)
    n_gold = {row.topic: len(gold_with(row.gold, new_grades(row.corrections))) for row in rows}
    if topics := [row.topic for row in rows if not (row.gold or row.corrections or row.topic in judged.grades)]:
        yield (
            f"{name}: no trial is judged yet for {_topics(topics)}. Attempts get no verdict until one is, "
            "and `hab shortlist` shows their rankings."
        )
    if topics := [row.topic for row in rows if n_gold[row.topic] and _cannot_be_failed(judged, row, n_gold[row.topic])]:
        fix = f"It has no more than the {cutoff} trials that count. Add trials, or give the source a lower cutoff."
        fix = "Grade some trials that the patient cannot join." if "pool_source" in facts else fix
        yield f"Warning: {name}: listing the whole pool passes for {_topics(topics)}. {fix}"


def _cannot_be_failed(judged: JudgedSource, row: Row, n_gold: int) -> bool:
    """By an answer that lists the whole pool."""
    cutoff = judged.source.cutoff
    if "pool_source" not in judged.source.task_metadata():
        return row.n_pool <= cutoff
    grades = {**judged.grades.get(row.topic, {}), **new_grades(row.corrections)}
    return (row.n_pool <= cutoff or n_gold > cutoff) and set(grades.values()) == {recipe.ELIGIBLE}


def _on_retrieval(judged: JudgedSource, rows: Sequence[Row]) -> Iterator[str]:
    name, n_corpus = judged.source.name, judged.source.task_metadata().get("n_corpus", 0)
    facts = {row: own for row in rows if (own := judged.retrieval_facts(row))}
    if facts:
        size = len(judged.picked_for(next(iter(facts))) or ())
        yield (
            f"{name}: retrieval (BM25 on the note) picked {size:,} of its {n_corpus:,} trials for each pool, and left "
            f"out {n_corpus - size:,}, which no agent can find."
        )
    for row, own in facts.items():
        if missed := own.get("retrieval_missed"):
            lost = set(missed).difference(judged.trials(row), row.dropped)
            yield (
                f"{name}: for topic {row.topic}, retrieval found {own['retrieval_recall']:.0%} of the trials that are "
                f"judged eligible, and missed {_some(missed)}. "
                + ("The index leaves them out: write it again with `hab index`." if lost else "They are put back.")
            )


def no_criteria(source: str) -> str:
    return (
        f"{source} has no eligibility criteria in any record that was read. They are looked for in "
        "eligibility/criteria in XML, eligibilityModule.eligibilityCriteria in JSON, and under a heading in BEIR."
    )


def _on_topics_without_task(judged: JudgedSource, with_task: set[str]) -> Iterator[str]:
    def reason(topic: str) -> str:
        n_eligible = len(judged.eligible(topic))
        if "pool_source" in judged.source.task_metadata() or judged.picked(topic) or n_eligible >= recipe.MIN_GOLD:
            return "the index has no row"
        if topic not in judged.grades:
            return "there are no judgments"
        return f"{count(n_eligible, 'trial')} judged eligible, and a task needs {recipe.MIN_GOLD}"

    others = sorted(judged.notes.keys() - with_task, key=recipe.topic_order)
    for why, topics in split(others, reason).items():
        yield f"{judged.source.name}: no task for topic{'s' * (len(topics) > 1)} {', '.join(topics)}: {why}."


def _topics(topics: Sequence[str]) -> str:
    return f"topic {topics[0]}" if len(topics) == 1 else f"{len(topics):,} topics ({listed(topics)})"


def _some(trials: Sequence[str]) -> str:
    return f"{count(len(trials), 'trial')} ({listed(trials)})"
