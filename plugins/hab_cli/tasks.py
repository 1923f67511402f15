"""The commands that list, fetch, build and score tasks."""

import json
import shlex
from pathlib import Path

import click

import hab
from hab.cli import Choice, choose_tasks, env_file_option, pairs_option, run_flag, where_option
from hab.files import home
from hab.terminal import count, print_table, printable, progress, say
from hab.where import Where

_MAX_CELL_CHARS = 40


@click.command()
@choose_tasks
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array with one object per task.")
def tasks(choice: Choice, as_json: bool) -> None:
    """List the tasks of a suite."""
    # Remarks come first: they matter most when there are no tasks, and `listings` then raises.
    for remark in choice.suite.remarks(choice.narrowed):
        say(remark)
    listings = choice.listings()
    if as_json:
        click.echo(json.dumps([{"task_id": each.id, **each.facts} for each in listings], indent=2))
        return
    facts = {key: value for each in listings for key, value in each.facts.items() if key != "task_id"}
    columns = [
        key for key, value in facts.items() if not isinstance(value, dict) and len(_cell(value)) <= _MAX_CELL_CHARS
    ]
    print_table(["task", *columns], ([each.id, *(_cell(each.facts.get(c)) for c in columns)] for each in listings))
    say(f"{count(len(listings), 'task')}. {choice.suite.licence}".strip())


@click.command()
@choose_tasks
@env_file_option
def fetch(choice: Choice) -> None:
    """Download the tasks' data, for use offline."""
    ids = [listing.id for listing in choice.listings()]
    _show_licence(choice)
    choice.suite.fetch(choice.selection, ids)
    click.echo(printable(f"The data of {count(len(ids), 'task')} is ready. The cache is {home()}."))


@click.command()
@choose_tasks
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="tasks",
    show_default=True,
    metavar="DIR",
    help="Where to write them.",
)
@click.option("--renderer", default="harbor", show_default=True, metavar="NAME", help="The format of a task's folder.")
@click.option(
    "--instruction", type=click.Path(dir_okay=False, path_type=Path), help="Use this text as every task's instruction."
)
@env_file_option
def build(choice: Choice, out: Path, renderer: str, instruction: Path | None) -> None:
    """Write tasks as Harbor task directories."""
    from hab_engine.building import read_instruction, write_tasks

    text = read_instruction(instruction)
    _show_licence(choice)
    written = list(write_tasks(choice, out, instruction=text, renderer=renderer, show=progress))
    if built := sum(isinstance(each, Path) for each in written):
        click.echo(printable(f"Built {count(built, 'task')} in {shlex.quote(str(out))}."))
    if in_place := len(written) - built:
        click.echo(f"Nothing to build for {count(in_place, 'task')}: each runs where it is.")


@click.command()
@click.argument("task_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("file", type=click.Path(path_type=Path))
@where_option
@run_flag("judge")
@pairs_option("--judge-option", "judge_options", "An option of the judge's model. Repeatable.")
@env_file_option
def score(task_dir: Path, file: Path, where: Where, judge: str | None, judge_options: dict[str, str]) -> None:
    """Score one answer file, and print its metrics as JSON.

    With --where, TASK_DIR may be a folder of built tasks, of which it chooses one.
    """
    import asyncio

    task = _choose_one(task_dir, where) if where else hab.Task.load(task_dir)
    if not task.suite:
        raise hab.HabError(f"hab did not build {task_dir}, so it has no scorer here.", "Run it with --suite harbor.")
    usable = file.is_file() and file.stat().st_size <= task.MAX_ANSWER_BYTES
    if not usable:
        say(f"{file} is missing, too large, or not a regular file. It counts as no answer.")
    submission = hab.Submission(answer=file.read_bytes() if usable else None)
    verdict = asyncio.run(_score(task, submission, judge, judge_options))
    suite = hab.registry().suite(task.suite)
    click.echo(json.dumps({**verdict.metrics, **suite.measures(task, submission)}, indent=2))
    if verdict.reward is None:
        say("This task has no gold answer yet, so there is no verdict.")
    elif usable and not verdict.passed:
        findings = suite.explain(task, submission, hab.Trajectory(steps=()))
        for detail in dict.fromkeys(f.detail for f in findings if f.cause.endswith("_submission")):
            say(f"Warning: {detail}")


def _choose_one(folder: Path, where: Where) -> hab.Task:
    is_task = (folder / "task.toml").is_file()
    folders = [] if is_task else sorted(path.parent for path in folder.glob("[!.]*/task.toml"))
    first, *others = Choice(where=where).among([hab.Task.load(each) for each in folders or [folder]])
    if others:
        raise hab.HabError(
            f"{len(others) + 1:,} tasks have {where}, and an answer is to one.", "Add --where task_id=NAME."
        )
    return first


async def _score(task: hab.Task, submission: hab.Submission, judge: str | None, options: hab.Json) -> hab.Score:
    from hab_engine.grading import Providers, grade, judge_settings

    async with Providers() as providers, providers.model(judge_settings(task, judge, options)) as model:
        return await grade(task, submission, model)


def _cell(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else "-" if value is None else str(value)


def _show_licence(choice: Choice) -> None:
    if choice.suite.licence:
        say(choice.suite.licence)
