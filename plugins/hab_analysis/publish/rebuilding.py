"""Building a folder's tasks again, from the source that the user gives."""

import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import attrs
from attrs import frozen

import hab
from hab.choice import Choice
from hab.record.query import split
from hab.terminal import count, one_line
from hab.where import Where
from hab_analysis.publish.allowed import CODE, is_plain_option
from hab_analysis.publish.card import verify_command
from hab_analysis.publish.folder import VARIANT_KEYS, WITHHELD, Header, RunPlan, TaskHashes
from hab_engine.building import write_tasks

#: A published task's name and hashes.
type Named = tuple[str, TaskHashes]


@frozen
class Rebuilt:
    """The source's task for a published one. With a `difference`, it is not the task that was attempted."""

    named: Named
    task: hab.Task
    #: Its data and answer key are the same, and its name or metadata may not be.
    is_renamed: bool = False
    has_same_hash: bool = True
    difference: str = ""


def choices(header: Header, given: hab.Selection, folder: Path) -> list[tuple[Choice, list[RunPlan]]]:
    """How to build the tasks. Of all that the folder says, only a suite's name, numbers and fixed choices are used."""
    suite, found = hab.registry().suite(header.suite), dict[str, tuple[Choice, list[RunPlan]]]()
    for plan in header.plans:
        origin, options = plan.origin, dict(given.options)
        lacking = ["--source"] * bool(origin.sources and not given.sources)
        lacking += ["--index"] * (origin.has_index and not given.index)
        for key, value in origin.suite_options.items():
            if value is not None and is_plain_option(suite.options_class, key, value):
                options.setdefault(key, value)
            elif key not in options:
                lacking.append(f"--suite-option {one_line(key)}")
        if lacking:
            fix = f"Give your copy of what it had, as in: {verify_command(header, str(folder))}"
            raise hab.HabError(f"The run was made with {lacking[0]}, and its tasks cannot be built without that.", fix)
        choice = Choice(suite_name=suite.name, selection=attrs.evolve(given, options=options))
        found.setdefault(repr(sorted(options.items())), (choice, []))[1].append(plan)
    return list(found.values())


def rebuild(choice: Choice, ids: Sequence[str], wanted: Collection[Named], *, by_content: bool) -> Iterator[Rebuilt]:
    """Those of the wanted tasks that the source's `ids` have. A task's files last until the next one is asked for."""
    by_name = split(wanted, lambda named: named[0])
    others = [task_id for task_id in ids if task_id not in by_name]
    for task, own in _built(choice, [task_id for task_id in ids if task_id in by_name]):
        for named in by_name.pop(task.id):
            yield Rebuilt(named, task, has_same_hash=named[1] == own, difference=_difference(task, own, named[1]))
    # A restricted task has no published name, and the name of a folder's task depends on the folder's.
    left = [named for name, each in by_name.items() for named in each if by_content or name.startswith(CODE)]
    unnamed = split(left, lambda named: named[1].content_sha256)
    for task, own in _built(choice, others if unnamed else ()):
        if same := unnamed.get(own.content_sha256):
            same.remove(named := next((each for each in same if each[1] == own), same[0]))
            is_same = named[1] == own and named[0].startswith(CODE)
            yield Rebuilt(named, task, is_renamed=not is_same, has_same_hash=is_same)
            if not any(unnamed.values()):
                return


def _built(choice: Choice, ids: Sequence[str]) -> Iterator[tuple[hab.Task, TaskHashes]]:
    if not ids:
        return
    with tempfile.TemporaryDirectory(prefix="hab-verify-") as folder:
        for written in write_tasks(choice, Path(folder), ids=ids):
            task = written if isinstance(written, hab.Task) else hab.Task.load(written)
            yield task, TaskHashes.of(task, task.sha256())
            if not isinstance(written, hab.Task):
                shutil.rmtree(written)


def _difference(task: hab.Task, own: TaskHashes, published: TaskHashes) -> str:
    if own == published or (task.in_place and task.has_hash(published.sha256)):
        return ""
    if own.content_sha256 != published.content_sha256:
        return "The source's task differs in its data, instruction or answer key."
    # Another release's scripts change the hash, and then each attempt's facts stand for the metadata.
    return "The source's task differs in its metadata." * (own.scripts_sha256 == published.scripts_sha256)


def chosen_tasks(
    choice: Choice, listings: Sequence[hab.Listing], header: Header, plan: RunPlan
) -> tuple[set[str], bool] | None:
    """The source's tasks that fit what the folder says was chosen, and whether the plan must have them all.

    None if the choice cannot be applied, as when the source has another name or its suite lists no such key.
    """
    origin, given = plan.origin, choice.selection
    # A rescored run's tasks may have other metadata than those that it chose.
    stated = (Where() if plan.is_rescored else origin.where), header.where.without(*VARIANT_KEYS)
    of_run, of_export = (w.without(*(key for key, each in w.patterns.items() if each == WITHHELD)) for w in stated)
    is_exact = (
        plan.has_all_chosen
        and (of_run, of_export) == stated
        # The user gives the sources of all the folder's runs, and in any order.
        and (len(origin.sources), origin.has_index) == (len(given.sources), bool(given.index))
        and not (origin.limit and len(origin.sources) > 1)
    )
    choices = (
        attrs.evolve(choice, where=of_run, limit=origin.limit if is_exact else None),
        attrs.evolve(choice, where=of_export),
    )
    try:
        first, second = ({listing.id for listing in each.narrow(listings)} for each in choices)
    except hab.HabError:
        return None
    return first & second, is_exact


def none_found(header: Header, n_tasks: int, folder: Path) -> hab.HabError:
    return hab.HabError(
        f"This source has {count(n_tasks, 'task')}, and none of them is a task of {folder}.",
        f"Give the data that the run had, unchanged, as in: {verify_command(header, str(folder))}",
    )
