"""Pools of trials: drawing index rows from a source's judgments, and rebuilding a row's pool."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Mapping

import attrs
from attrs import frozen

import hab
from hab_matching import recipe, upgrade
from hab_matching.corrections import gold_with, new_grades
from hab_matching.ids import is_trial_id
from hab_matching.index import NO_GOLD, UNAUDITED, IndexRow


@frozen
class Pool:
    """An index row, and the records of the trials in its pool."""

    row: IndexRow
    records: Mapping[str, bytes]


@frozen
class JudgedSource:
    """A source whose topics and judgments are read once, when first needed."""

    source: hab.Source
    _picked: dict[str, Collection[str] | None] = attrs.field(factory=dict, init=False, eq=False)

    @property
    def edition(self) -> int | str:
        return self.source.year or self.source.name

    @functools.cached_property
    def notes(self) -> Mapping[str, str]:
        return self.source.topics()

    @functools.cached_property
    def grades(self) -> Mapping[str, recipe.Grades]:
        """The judgments of each topic that has both a note and judgments, in the topics' order."""
        judgments = self.source.judgments()
        return {t: judgments[t] for t in sorted(self.notes, key=recipe.topic_order) if judgments.get(t)}

    def picked(self, topic: str) -> Collection[str] | None:
        """The pool that the source picks for a topic. None if the pool is to be drawn from the judgments."""
        if topic not in self._picked:
            self._picked[topic] = self.source.pick_pool(self.notes[topic]) if topic in self.notes else None
        return self._picked[topic]

    def picked_for(self, row: IndexRow) -> Collection[str] | None:
        """The pool that the source picked when this row was written."""
        size = row.n_pool + len(row.missing) + len(row.dropped)
        if upgrade.was_retrieved_by_default(size, self.source) and row.origin and row.topic in self.notes:
            return self.source.retrieve(self.notes[row.topic], size)
        return self.picked(row.topic)

    def retrieval_facts(self, row: IndexRow) -> hab.Json:
        """Metadata on the eligible trials that retrieval found and missed. Empty unless retrieval picked the pool."""
        picked = self.picked_for(row)
        if not picked or len(picked) >= self.source.task_metadata().get("n_corpus", 0):
            return {}
        eligible = set(self.eligible(row.topic))
        missed = self.with_records(set(gold_with(eligible, new_grades(row.corrections))).difference(picked))
        found = eligible.intersection(picked)
        figures = {"retrieval_recall": len(found) / len(found | missed)} if found or missed else {}
        return {"pool_source": "retrieval", **figures, **({"retrieval_missed": sorted(missed)} if missed else {})}

    def subject(self, topic: str) -> str:
        """A hash of the note, so that one patient has one subject in every source."""
        return hashlib.sha256(" ".join(self.notes[topic].casefold().split()).encode()).hexdigest()[:16]

    def with_records(self, trials: Collection[str]) -> set[str]:
        return set(self.source.documents(trials)) if trials else set()

    def eligible(self, topic: str) -> list[str]:
        return recipe.eligible(self.grades.get(topic, {}))

    def unaudited_topics(self) -> list[str]:
        """The topics that have a task without an index. A source with `pool_source` picks a pool for every topic."""
        topics = sorted(self.notes, key=recipe.topic_order)
        if "pool_source" in self.source.task_metadata():
            return topics
        return [t for t in topics if self.picked(t) or len(self.eligible(t)) >= recipe.MIN_GOLD]

    def unaudited_row(self, topic: str) -> IndexRow:
        return self.draw(topic, self.eligible(topic), UNAUDITED)

    def unaudited_pool(self, topic: str) -> Pool:
        return self.draw_from_corpus(topic, self.eligible(topic), UNAUDITED)

    def draw(
        self,
        topic: str,
        candidates: Collection[str],
        gold_source: str,
        *,
        doubtful: Collection[str] = (),
        missing: Collection[str] = (),
    ) -> IndexRow:
        """The row whose gold comes from `candidates`. Eligible trials that a picked pool lacks are added to it."""
        if picked := self.picked(topic):
            put_back = self.with_records(set(self.eligible(topic)).difference(picked))
            drawn = put_back.union(picked).difference(missing)
            gold = tuple(sorted(drawn.intersection(candidates)))
            # An eligible trial that is not gold would count against an agent that finds it.
            pool = drawn.difference(doubtful, set(self.eligible(topic)).difference(gold))
        else:
            gold = recipe.draw_gold(topic, set(candidates).difference(missing))
            drawn = {*gold, *recipe.draw_distractors(topic, self.grades[topic], len(gold))}.difference(missing)
            pool = drawn.difference(doubtful)
        return IndexRow(
            task_id=recipe.task_name(self.edition, topic),
            source=self.source.name,
            year=self.source.year,
            topic=topic,
            gold=gold,
            gold_source=gold_source if gold else NO_GOLD,
            n_pool=len(pool),
            pool_sha256=recipe.digest(pool),
            missing=tuple(sorted(missing)),
            dropped=tuple(sorted(drawn - pool)),
        )

    def draw_from_corpus(
        self, topic: str, candidates: Collection[str], gold_source: str, *, doubtful: Collection[str] = ()
    ) -> Pool:
        """Like `draw`, but without the trials that turn out to have no record."""
        missing: set[str] = set()
        while True:
            row = self.draw(topic, candidates, gold_source, doubtful=doubtful, missing=missing)
            trials = self.trials(row)
            records = self.source.documents(trials)
            if not (absent := set(trials).difference(records)):
                return Pool(row, {trial: records[trial] for trial in trials})
            missing |= absent

    def trials(self, row: IndexRow) -> list[str]:
        """The ids of a row's pool, rebuilt from the judgments and checked against its hash."""
        grades, picked = self.grades.get(row.topic, {}), self.picked_for(row)
        if not grades and not picked:
            raise _cannot_rebuild(row, f"{self.source.name} has no judged topic {row.topic}")
        if not_eligible := [trial for trial in row.gold if grades.get(trial) != recipe.ELIGIBLE]:
            raise _cannot_rebuild(row, f"{self.source.name} does not judge its gold trial {not_eligible[0]} eligible")
        distractors = picked or recipe.draw_distractors(row.topic, grades, len(row.gold))
        reviewed = new_grades(row.corrections) if picked else ()
        trials = sorted({*row.gold, *reviewed, *set(distractors).difference(row.missing, row.dropped)})
        if len(trials) != row.n_pool or not recipe.digest(trials).startswith(row.pool_sha256):
            raise _cannot_rebuild(
                row,
                f"its pool should have {row.n_pool} trials and the hash {row.pool_sha256[:12]}, but the "
                f"{'records' if picked else 'judgments'} of {self.source.name} give {len(trials)} and "
                f"{recipe.digest(trials)[:12]}",
            )
        if invalid := [trial for trial in trials if not is_trial_id(trial)]:
            raise hab.HabError(
                f"{self.source.name} judges {invalid[0]!r} for topic {row.topic}, and no answer could name it.",
                "A trial's id must be NCT and 8 digits.",
            )
        return trials

    def pool(self, row: IndexRow) -> Pool:
        """A row's records. A row from an index is rebuilt exactly or refused; an unaudited row adapts to the corpus."""
        if not row.origin:
            pool = self.unaudited_pool(row.topic)
            if len(pool.row.gold) < recipe.MIN_GOLD and not self.picked(row.topic):
                raise hab.HabError(
                    f"{row.task_id} has records for only {len(pool.row.gold)} of its eligible trials.",
                    "Add the records, or leave the task out with --task or an index from `hab index`.",
                )
            return pool
        trials = self.trials(row)
        settled = {*row.gold, *(correction.trial for correction in row.corrections)}
        if newly_eligible := set(self.eligible(row.topic)).intersection(trials) - settled:
            raise hab.HabError(
                f"{row.origin}: {self.source.name} now judges {min(newly_eligible)} eligible for topic {row.topic}, "
                "and the index does not have it as gold.",
                "Write the index again with `hab index`, and give it the same --corrections, if there were any.",
            )
        records = self.source.documents(trials)
        if absent := [trial for trial in trials if trial not in records]:
            raise hab.HabError(
                f"{row.origin}: {row.task_id} needs {absent[0]}, and {self.source.name} has no such record "
                f"({len(absent)} absent in all).",
                "Use the corpus that the index was made from, or let `hab index` record what this corpus lacks.",
            )
        return Pool(attrs.evolve(row, pool_sha256=recipe.digest(trials)), {trial: records[trial] for trial in trials})


def fetch_together(wanted: Iterable[tuple[JudgedSource, Iterable[str]]]) -> None:
    """Fetch once for each snapshot, so that sources which share a snapshot also share requests."""
    plans: dict[str, tuple[hab.Source, set[str]]] = {}
    for judged, trials in wanted:
        source = judged.source
        plans.setdefault(source.snapshot or source.name, (source, set()))[1].update(trials)
    for source, ids in plans.values():
        source.fetch(ids)


def _cannot_rebuild(row: IndexRow, reason: str) -> hab.HabError:
    return hab.HabError(
        f"{row.origin}: cannot rebuild {row.task_id}: {reason}.",
        "Use the data that the index was made from. If it is the same data, this Python samples differently: try 3.12.",
    )
