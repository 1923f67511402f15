"""The trial-matching suite: its columns in reports, and how it lists, builds and scores tasks."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import attrs

import hab
from hab.record.query import split
from hab.terminal import count, say
from hab_matching import recipe, scoring
from hab_matching.catalog import Catalog, no_criteria_warning, selection_remarks, task_remarks
from hab_matching.corrections import corrected
from hab_matching.ids import TRIAL_ID
from hab_matching.index import UNAUDITED, IndexRow, published_rows
from hab_matching.pools import JudgedSource, Pool, fetch_together
from hab_matching.task.verify import named_trials
from hab_matching.task_files import JUDGED, AnswerKey, is_scored_by_grades, read_gold
from hab_matching.upgrade import same_notes

ANSWER_PATH = "/workspace/submission/eligible_trials.txt"
_OPEN_LICENCES = ("MIT", "Apache-2.0", "CC0-1.0", "CC-BY-4.0")
_PUBLISHED_CREDIT = {
    "microsoft-hand-audit": "Gold: audited by hand by the authors of Microsoft's HealthAgentBench.",
    "llm-audit:claude-sonnet-5": "Gold: model-labelled by lmnr-ai.",
}
_CRITERIA_SAMPLE = 50


class TrialMatching(hab.Suite):
    """One task for each topic: list the trials in a pool that the patient could join."""

    name = "trial-matching"
    options_class = object
    is_default = True
    report_by = ("year", "gold_source")
    comparable_by = ("gold_sha256", "pool_sha256")
    item_name = "nct_id"
    verdict_keys = ("padded", "unjudged", "judged_at_10")
    columns = (
        hab.Column(
            kind="mean",
            key="ndcg_at_10",
            field="ndcg_at_10",
            title="nDCG@10",
            note="nDCG@10, P@10, R-prec and MRR are of each task's pool. A pool is not the whole corpus, so they "
            "cannot be set beside TREC's own results.",
        ),
        hab.Column(kind="mean", key="p_at_10", field="p_at_10", title="P@10"),
        hab.Column(kind="mean", key="r_precision", field="r_precision", title="R-prec"),
        hab.Column(kind="mean", key="mrr", field="mrr", title="MRR"),
        hab.Column(kind="rate", key="retrieval_recall", field="retrieval_recall", title="retrieval recall"),
        hab.Column(
            kind="count",
            key="pool_source",
            matching="retrieval",
            field="n_retrieved",
            title="retrieved",
            note="Retrieval picked the pool in {n} attempt{s}. Trials that are judged eligible were put back, and any "
            "other that it left out is in no figure.",
        ),
        hab.Column(
            kind="count",
            key="scoring",
            matching=JUDGED,
            field="n_judged_only",
            title="judged only",
            note="The verdicts, recall and precision of {n} attempt{s} rest on the judged trials alone. judged_at_10 "
            "is their share of an answer's first 10, and nDCG@10, P@10, R-prec and MRR count the others as not "
            "relevant.",
        ),
        hab.Column(
            kind="count",
            key="padded",
            field="n_padded",
            title="padded",
            note="{n} padded answer{s}, of which {passed} passed.",
        ),
        hab.Column(
            kind="count",
            key="unjudged",
            field="n_unjudged",
            title="unjudged",
            note="No verdict for {n} attempt{s}, whose trials are not judged yet. `hab shortlist` shows rankings.",
        ),
        hab.Column(
            kind="caution",
            key="gold_source",
            matching="*unaudited",
            field="unaudited",
            title="unaudited gold",
            note="Unaudited gold in {n} task{s}, so a right answer may be marked wrong.",
        ),
    )

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        return [hab.Listing(row.task_id, row.facts()) for row in Catalog(selection).rows.values()]

    def remarks(self, selection: hab.Selection) -> list[str]:
        return list(selection_remarks(Catalog(selection)))

    def metadata(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Json]:
        """It reads the notes, and downloads no trial."""
        catalog = Catalog(selection, ids)
        for row in catalog.rows.values():
            yield {**_metadata(catalog.source(row), row), **catalog.source(row).retrieval_facts(row)}

    def fetch(self, selection: hab.Selection, ids: Sequence[str]) -> None:
        catalog = Catalog(selection, ids)
        sources = {catalog.rows[name]: catalog.source(catalog.rows[name]) for name in ids}
        for licence in sorted({judged.source.licence for judged in sources.values()} - {"", *_OPEN_LICENCES}):
            say(licence)
        fetch_together((judged, judged.trials(row)) for row, judged in sources.items())
        for row, judged in sources.items():
            if not row.origin:
                # Where a record is absent, the draw changes and needs others.
                judged.unaudited_pool(row.topic)

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        from hab_matching.trials import parse_trial

        catalog = Catalog(selection, ids)
        rows = [catalog.rows[name] for name in ids]
        if unaudited := sum(row.gold_source == UNAUDITED for row in rows):
            say(f"The gold of {count(unaudited, 'task')} is {UNAUDITED}: `hab audit` gets a second opinion on it.")
        built: list[IndexRow] = []
        has_criteria: dict[str, bool] = {}
        for row in rows:
            judged = catalog.source(row)
            pool = judged.pool(row)
            if pool.row.missing != row.missing:
                say(f"{row.task_id}: left out, as there is no record: {_first_five(pool.row.missing)}")
            if row.source not in has_criteria:  # Parsing every record would take far longer than building.
                sample = list(pool.records.values())[:_CRITERIA_SAMPLE]
                has_criteria[row.source] = any(parse_trial(record).has_criteria for record in sample)
            built.append(attrs.evolve(pool.row, corrections=row.corrections))
            yield corrected(self._case(judged, pool), row.corrections)
        for name, source_rows in split(built, lambda row: row.source).items():
            for remark in task_remarks(catalog.source(source_rows[0]), source_rows):
                say(remark)
            if not has_criteria[name]:
                say(f"Warning: {no_criteria_warning(name)}")

    def is_same_input(self, old: bytes, new: bytes) -> bool:
        return old == new or old in map(str.encode, same_notes(new.decode(errors="replace")))

    def relabel(self, tasks: Sequence[hab.Task], corrections: Sequence[Path]) -> Iterator[hab.Case]:
        from hab_matching.review.decisions import relabel

        return relabel(tasks, corrections)

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        return scoring.score(task, submission)

    def measures(self, task: hab.Task, submission: hab.Submission) -> hab.Json:
        return scoring.measures(task, submission)

    def graded_reward(self, task: hab.Task, submission: hab.Submission, score: hab.Score) -> float | None:
        return scoring.graded_reward(task, score)

    def penalises_extras(self, task: hab.Task) -> bool:
        return is_scored_by_grades(task)

    def reference(self, task: hab.Task) -> dict[str, str]:
        texts = {"Eligible trials": read_gold(task), "Corrected labels": task.metadata.get("corrections", ())}
        return {title: "\n".join(lines) for title, lines in texts.items() if lines}

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
        from hab_matching.explain.causes import explain

        return explain(task, submission, trajectory)

    def assessments(self, answer: bytes) -> list[hab.Assessment]:
        from hab_matching.criteria.verdicts import read_verdicts

        return [
            hab.Assessment(
                item=found.trial,
                criterion=found.criterion,
                verdict=f"{found.kind}: {found.verdict}",
                rules_out=found.rules_out,
                evidence=found.evidence,
            )
            for found in read_verdicts(answer)
        ]

    def public_answer(self, task: hab.Task, answer: bytes) -> str:
        return "\n".join(named_trials(answer))

    def is_public_item(self, item: str) -> bool:
        return bool(TRIAL_ID.fullmatch(item))

    def _case(self, judged: JudgedSource, pool: Pool) -> hab.Case:
        """The case before the row's corrections are applied."""
        from hab_matching.trials import task_file

        row, is_picked = attrs.evolve(pool.row, corrections=()), bool(judged.picked_for(pool.row))
        key = AnswerKey(row.gold, pool.records, judged.grades.get(row.topic, {}), judged.source.cutoff, is_picked)
        records = dict(task_file(trial, record) for trial, record in pool.records.items())
        instruction = (files("hab_matching.task") / "instruction.md").read_text("utf-8")
        if not all(name.endswith(".xml") for name in records):
            instruction = instruction.replace("a few hundred trial records in the XML\nof", "trial records\nfrom")
        return hab.Case(
            id=row.task_id,
            suite=self.name,
            instruction=instruction,
            answer_path=ANSWER_PATH,
            inputs={
                "topic.txt": judged.notes[row.topic].encode(),
                "topic_id.txt": f"{row.topic}\n".encode(),
                **records,
            },
            private=key.files(),
            solution=recipe.lines(row.gold),
            verifier=key.verifier,
            metadata={**_metadata(judged, row), **judged.retrieval_facts(pool.row), **key.facts()},
        )


def _metadata(judged: JudgedSource, row: IndexRow) -> hab.Json:
    source, facts = judged.source, row.to_json()
    return {
        **source.task_metadata(),
        "year": judged.edition,
        **{name: facts[name] for name in ("topic_id", "gold_source")},
        **{f"{name}_trials": facts[name] for name in ("missing", "dropped") if name in facts},
        "dataset": source.dataset or source.name,
        "dataset_url": source.dataset_url,
        "subject": judged.subject(row.topic),
        **({"restricted": source.restricted} if source.restricted or not source.licence else {}),
        **_terms(source, row),
    }


def _terms(source: hab.Source, row: IndexRow) -> dict[str, str]:
    audited = _PUBLISHED_CREDIT[row.gold_source] if row in published_rows() else ""
    terms = {"licence": source.licence, "credit": f"{source.credit} {audited}".strip()}
    if source.licence not in _OPEN_LICENCES and (source.licence or not source.restricted):
        caveat = source.licence or "If they are TREC's, they may not be redistributed."
        terms["quote_warning"] = f"Trajectories quote the patient notes of {source.dataset or source.name}. {caveat}"
    return {name: text for name, text in terms.items() if text}


def _first_five(trials: Sequence[str]) -> str:
    return ", ".join(trials[:5]) + (f" and {len(trials) - 5} more" if len(trials) > 5 else "")
