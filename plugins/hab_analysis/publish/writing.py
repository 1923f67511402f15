"""`hab export --format results`: writing the folder."""

import hashlib
import importlib.metadata
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

import hab
from hab.files import dump_json, make_private, to_json
from hab.privacy import is_withheld
from hab.record.ledger import RESULTS
from hab.record.query import Entry, read
from hab.terminal import listed, progress
from hab.where import Where
from hab_analysis.export.exporting import draft_folder, refuse_other_flags, write_manifest
from hab_analysis.export.format import ExportOptions
from hab_analysis.publish import card
from hab_analysis.publish.allowed import (
    CODE,
    Publisher,
    is_open,
    is_plain_option,
    is_source_name,
    public_variant,
    public_where,
)
from hab_analysis.publish.figures import figures
from hab_analysis.publish.folder import ANSWERS, CARD, Header, Origin, RunPlan, Slot, TaskHashes
from hab_analysis.publish.planned import Planned, Wanted, cherry_picking, narrow, read_planned
from hab_analysis.results.suite_columns import with_measures

#: Other fields of a line are left out where they are null.
_ALWAYS = ("passed", "reward", "stop_reason", "error", "answer_sha256")


def write_results(runs: Sequence[hab.Run], options: ExportOptions, out: Path) -> card.Contents:
    refuse_other_flags(options, ())
    filters = options.filters
    if filters.full_context or (filters.min_reward, filters.min_graded_reward) != (None, None):
        raise cherry_picking("context" if filters.full_context else "reward")
    where, share_restricted = filters.wanted, filters.share_restricted
    entries = read(runs)
    whole = read_planned([entry for entry in entries if not entry.attempt.lineage])
    chosen = narrow(whole, where)
    suite = _only_suite(chosen, entries)
    tasks = [task for run in chosen for task, _, _ in _tasks(run).values()]
    names, hashes = _names(chosen, share_restricted)
    publisher = Publisher(suite, where.test_fraction)
    header = Header(
        hab_version=importlib.metadata.version("healthagentbench"),
        suite=suite.name,
        where=public_where(where, [task for run in whole for task in run.all_tasks()]),
        left_out={
            "variants": len(_distinct(whole, "variant") - _distinct(chosen, "variant")),
            "tasks": len(_distinct(whole, "task_id") - _distinct(chosen, "task_id")),
            "branches": sum(bool(entry.attempt.lineage) for entry in entries),
        },
        plans=tuple(plan for run in chosen for plan in _plans(run, suite, where, names, hashes)),
    )
    with draft_folder(out) as draft:
        if share_restricted and not is_open(tasks):
            make_private(draft)
        n_withheld = _write_attempts(draft, chosen, suite, publisher, names)
        published = read([hab.Run(draft)])
        header = attrs.evolve(header, figures=figures(published))
        contents = card.Contents(
            header=header,
            attempts=[entry.attempt for entry in published],
            n_withheld=n_withheld,
            n_coded=sum(name != task_id for task_id, name in names.items()),
            credits=card.credits(task for task in tasks if names[task.id] == task.id),
        )
        (draft / RESULTS).write_bytes(dump_json(to_json(header), indent=1) + b"\n")
        (draft / CARD).write_text(card.render(contents), "utf-8", "replace")
        write_manifest(draft, {}, {})
    return contents


def _only_suite(chosen: Sequence[Planned], entries: Sequence[Entry]) -> hab.Suite:
    names = sorted({task.suite for run in chosen for task, _, _ in _tasks(run).values()})
    if not names and entries and all(entry.attempt.lineage for entry in entries):
        raise hab.HabError(
            "Replays and branches count in no figure, and there is no other attempt.", "Give their parents' run."
        )
    if not names:
        raise hab.HabError("None of these attempts has finished yet.", "Export them once `hab resume` has made some.")
    if len(names) > 1:
        raise hab.HabError(
            f"A folder of results has one suite, and here are {listed(names)}.", "Add --where suite=NAME."
        )
    return hab.registry().suite(names[0])


def _distinct(runs: Sequence[Planned], field: str) -> set[object]:
    return {getattr(slot, field) for run in runs for slot in run.slots}


def _tasks(run: Planned) -> dict[str, tuple[hab.Task, hab.Run, str]]:
    return {task_id: run.tasks[task_id] for task_id in sorted({slot.task_id for slot in run.slots})}


def _names(runs: Sequence[Planned], share_restricted: bool) -> tuple[dict[str, str], dict[str, TaskHashes]]:
    """Each task's published name by its id, and its hashes by the one that the run pinned."""
    names: dict[str, str] = {}
    hashes: dict[str, TaskHashes] = {}
    found = [each for run in runs for each in _tasks(run).values()]
    withheld = {task.id for task, _, _ in found if is_withheld(task.metadata, share_restricted)}
    uses: Counter[str] = Counter()
    for task, run, sha256 in found:
        if sha256 not in hashes:
            if not task.in_place and not task.has_hash(sha256):
                raise hab.HabError(
                    f"{run.path}'s copy of the task {task.id} has changed since it was run.", "Restore it."
                )
            hashes[sha256] = TaskHashes.of(task, sha256)
        if task.id not in withheld:
            names[task.id] = task.id
        elif task.id not in names:
            # Only who holds the data can compute this code, and it is the same in everyone's export.
            uses[code := CODE + hashes[sha256].content_sha256[:16]] += 1
            names[task.id] = code if uses[code] == 1 else f"{code}.{uses[code]}"
    return names, hashes


def _plans(
    run: Planned, suite: hab.Suite, where: Where, names: Mapping[str, str], hashes: Mapping[str, TaskHashes]
) -> Iterator[RunPlan]:
    made, origin, chosen = set(map(Wanted.of, run.entries)), _origin(run, suite), run.chosen_tasks(where)
    for variants, task_ids, repeats in run.blocks():
        task_ids.sort(key=names.__getitem__)
        slots = itertools.product(enumerate(variants), task_ids, range(repeats))
        yield RunPlan(
            run_ids=tuple(sorted({str(entry.attempt.run_id) for entry in run.entries})),
            origin=origin,
            variants=tuple(attrs.evolve(public_variant(each), revision=hab.Variant("").revision) for each in variants),
            tasks={names[task_id]: hashes[run.tasks[task_id][2]] for task_id in task_ids},
            repeats=repeats,
            sampling=run.plan.sampling if run.plan else "fixed",
            # A search tries only some of its tasks, and a rescored run does not say which it left out.
            has_all_chosen=origin.is_known and not run.is_rescored and set(task_ids) == chosen,
            not_run=tuple(Slot(at, names[t], n) for (at, variant), t, n in slots if (variant, t, n) not in made),
            is_cut_short=run.is_cut_short,
            is_inferred=run.plan is None,
            is_rescored=run.is_rescored,
        )


def _origin(run: Planned, suite: hab.Suite) -> Origin:
    if run.plan is None or run.plan.task_dirs or run.plan.choice.suite_name != suite.name:
        return Origin(is_known=False)
    selection, tasks = run.plan.choice.selection, run.all_tasks()
    names = (name if is_open(tasks) and is_source_name(name) else None for name in selection.sources)
    options = sorted(selection.options.items())
    return Origin(
        sources=tuple(names),
        has_index=selection.index is not None,
        suite_options={key: text if is_plain_option(suite.options_class, key, text) else None for key, text in options},
        where=public_where(run.plan.choice.wanted, tasks),
        limit=run.plan.choice.limit,
    )


def _write_attempts(
    draft: Path, runs: Sequence[Planned], suite: hab.Suite, publisher: Publisher, names: Mapping[str, str]
) -> int:
    """Write the ledger and the answers, and return how many answers are withheld."""
    n_withheld = 0
    with (
        (draft / "attempts.jsonl").open("wb") as ledger,
        (draft / ANSWERS).open("wb") as answers,
        progress("Exporting", sum(len(run.entries) for run in runs)) as advance,
    ):
        for run in runs:
            for entry in with_measures(run.entries):
                attempt, task = entry.attempt, run.tasks[entry.attempt.task_id][0]
                answer = entry.run.submission(attempt).answer if attempt.status == "scored" else None
                if answer is not None:
                    attempt = attrs.evolve(attempt, answer_sha256=hashlib.sha256(answer).hexdigest())
                    if (text := suite.public_answer(task, answer)) is not None:
                        answers.write(dump_json({"attempt_id": attempt.attempt_id, "answer": text}) + b"\n")
                    n_withheld += text is None
                line = publisher.attempt(attempt, public_variant(entry.agent), task, names[task.id]).to_json()
                ledger.write(dump_json({k: v for k, v in line.items() if v is not None or k in _ALWAYS}) + b"\n")
                advance(1)
    return n_withheld
