"""The tasks that `--source` and `--index` select, and remarks on what was left out or cannot be scored well."""

import functools
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import attrs

import hab
from hab.record.query import split
from hab.terminal import count, listed
from hab.where import fits
from hab_matching import pseudonyms, recipe
from hab_matching.corrections import gold_with, new_grades
from hab_matching.index import IndexRow, published_rows, read_index
from hab_matching.pools import JudgedSource


@attrs.frozen
class UndrawnTask:
    """A task with no index row. Its pool is drawn only on demand, since that may search the whole corpus."""

    task_id: str
    source: str
    topic: str
    origin: str = ""


class Catalog:
    """All the tasks of a selection, and the rows of the chosen tasks. With no `--source`, no source is read."""

    def __init__(self, selection: hab.Selection, ids: Sequence[str] | None = None) -> None:
        self._sources = {source.source.name: source for source in open_sources(selection.sources)}
        given = (
            pseudonyms.reveal_or_drop(read_index(selection.index), self._sources.values()) if selection.index else []
        )
        given = [attrs.evolve(row, source=_chosen_spelling(row.source, self._sources)) for row in given]
        if given and self._sources and not any(row.source in self._sources for row in given):
            raise hab.HabError(
                f"{selection.index} has no row for {' or '.join(self._sources)}.",
                f"Its rows are for {', '.join(sorted({row.source for row in given}))}. Check --source.",
            )
        rows = [row for source in self._sources.values() for row in _rows(source, given)]
        self.chosen = list(self._sources.values())
        self.tasks = _by_name(rows if self._sources else given or list(published_rows()))
        self._selection, self._ids = selection, ids

    @functools.cached_property
    def rows(self) -> dict[str, IndexRow]:
        globs, limit = self._selection.globs or ("*",), self._selection.limit
        matching = (name for name in self.tasks if any(fits(name, glob) for glob in globs))
        return {name: self._row(name) for name in (islice(matching, limit) if self._ids is None else self._ids)}

    def _row(self, name: str) -> IndexRow:
        if (task := self.tasks.get(name)) is None:
            raise hab.unknown("task", name, self.tasks, "Has the source changed? `hab tasks` lists its tasks.")
        return task if isinstance(task, IndexRow) else self._sources[task.source].unaudited_row(task.topic)

    def source(self, row: IndexRow) -> JudgedSource:
        if row.source not in self._sources:
            installed = {source.name: source for source in hab.registry().sources()}
            if row.source not in installed:
                raise hab.HabError(
                    f"{row.origin}: {row.task_id} is from the source {row.source!r}, which is not installed.",
                    "Install its plugin, or give the folder of that name with --source.",
                )
            self._sources[row.source] = JudgedSource(installed[row.source])
        return self._sources[row.source]


def open_sources(names: tuple[str, ...]) -> list[JudgedSource]:
    sources: dict[str, hab.Source] = {}
    for name in names:
        source = hab.registry().source(name)
        if source.name in sources:
            raise hab.HabError(f"Two of the sources are called {source.name}.", "Give it once, or rename one folder.")
        sources[source.name] = source
    return [JudgedSource(source) for source in sources.values()]


def shipped_rows(source: hab.Source) -> list[IndexRow]:
    if not (index := source.index()):
        return []
    shipped = pseudonyms.reveal(read_index(index), [JudgedSource(source)])
    if not (rows := [row for row in shipped if row.source == source.name]):
        raise hab.HabError(f"The source {source.name} ships {index}, which has no row for it.", "Check their `source`.")
    return rows


def _chosen_spelling(name: str, chosen: Collection[str]) -> str:
    """The chosen source that `name` means. Otherwise a row typed in another letter case would be silently left out."""
    plain = unicodedata.normalize("NFKC", name).casefold().rstrip("./")
    return name if name in chosen else next((candidate for candidate in chosen if candidate.casefold() == plain), name)


def _rows(judged: JudgedSource, given: list[IndexRow]) -> Sequence[IndexRow | UndrawnTask]:
    name = judged.source.name
    if rows := [row for row in given if row.source == name] or shipped_rows(judged.source):
        return rows
    return [UndrawnTask(recipe.task_name(judged.edition, topic), name, topic) for topic in judged.unaudited_topics()]


def _by_name(rows: Sequence[IndexRow | UndrawnTask]) -> dict[str, IndexRow | UndrawnTask]:
    # Names become folders, and some file systems ignore letter case.
    seen: dict[str, IndexRow | UndrawnTask] = {}
    for row in rows:
        if (first := seen.setdefault(row.task_id.lower(), row)) is not row:
            raise hab.HabError(
                f"Topic {first.topic} of {first.source} and topic {row.topic} of {row.source} are both {row.task_id}.",
                "Use them in separate commands, or rename one.",
            )
    return {row.task_id: row for row in rows}


def selection_remarks(catalog: Catalog) -> Iterator[str]:
    for judged in catalog.chosen:
        rows = [row for row in catalog.rows.values() if row.source == judged.source.name]
        tasks = [task for task in catalog.tasks.values() if task.source == judged.source.name]
        shipped = judged.source.index()
        if shipped and tasks[0].origin.startswith(str(shipped)):
            # Listing the other topics could need a download.
            yield f"{judged.source.name}: only the topics that have a row in its own index have a task."
        else:
            yield from _remarks_on_missing_tasks(judged, {task.topic for task in tasks})
        yield from task_remarks(judged, rows)


def task_remarks(judged: JudgedSource, rows: Sequence[IndexRow]) -> Iterator[str]:
    source = judged.source
    name, cutoff, facts = source.name, source.cutoff, source.task_metadata()
    if source.restricted:
        yield f"{name} is restricted: it goes only to a model that you name, and to no trace or dataset by default."
    if "registry_date" in facts:
        yield f"{name}: its studies were fetched from ClinicalTrials.gov on {facts['registry_date']}."
    if "pool_source" in facts:
        yield from _retrieval_remarks(judged, rows)
    n_gold = {row.topic: len(gold_with(row.gold, new_grades(row.corrections))) for row in rows}
    if topics := [row.topic for row in rows if not (row.gold or row.corrections or row.topic in judged.grades)]:
        yield (
            f"{name}: no trial is judged yet for {_topics(topics)}. Attempts get no verdict until one is, "
            "and `hab shortlist` shows their rankings."
        )
    if topics := [
        row.topic for row in rows if n_gold[row.topic] and _whole_pool_passes(judged, row, n_gold[row.topic])
    ]:
        fix = f"It has no more than the {cutoff} trials that count. Add trials, or give the source a lower cutoff."
        fix = "Grade some trials that the patient cannot join." if "pool_source" in facts else fix
        yield f"Warning: {name}: listing the whole pool passes for {_topics(topics)}. {fix}"


def _whole_pool_passes(judged: JudgedSource, row: IndexRow, n_gold: int) -> bool:
    """Whether an answer that lists the whole pool passes."""
    cutoff = judged.source.cutoff
    if "pool_source" not in judged.source.task_metadata():
        return row.n_pool <= cutoff
    grades = {**judged.grades.get(row.topic, {}), **new_grades(row.corrections)}
    return (row.n_pool <= cutoff or n_gold > cutoff) and set(grades.values()) == {recipe.ELIGIBLE}


def _retrieval_remarks(judged: JudgedSource, rows: Sequence[IndexRow]) -> Iterator[str]:
    name, n_corpus = judged.source.name, judged.source.task_metadata().get("n_corpus", 0)
    facts = {row: row_facts for row in rows if (row_facts := judged.retrieval_facts(row))}
    if facts:
        size = len(judged.picked_for(next(iter(facts))) or ())
        yield (
            f"{name}: retrieval (BM25 on the note) picked {size:,} of its {n_corpus:,} trials for each pool, and left "
            f"out {n_corpus - size:,}, which no agent can find."
        )
    for row, row_facts in facts.items():
        if missed := row_facts.get("retrieval_missed"):
            lost = set(missed).difference(judged.trials(row), row.dropped)
            yield (
                f"{name}: for topic {row.topic}, retrieval found {row_facts['retrieval_recall']:.0%} of the trials "
                f"that are judged eligible, and missed {count(len(missed), 'trial')} ({listed(missed)}). "
                + ("The index leaves them out: write it again with `hab index`." if lost else "They are put back.")
            )


def no_criteria_warning(source: str) -> str:
    return (
        f"{source} has no eligibility criteria in any record that was read. They are looked for in "
        "eligibility/criteria in XML, eligibilityModule.eligibilityCriteria in JSON, and under a heading in BEIR."
    )


def _remarks_on_missing_tasks(judged: JudgedSource, with_task: set[str]) -> Iterator[str]:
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
