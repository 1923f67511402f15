"""`hab show`: an attempt in the terminal."""

import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence

import click

import hab
from hab.record import marks
from hab.record.query import Entry, read
from hab.record.timeline import Timeline
from hab.terminal import count, one_line, print_table, printable, say
from hab.where import fits, spell
from hab_analysis.report.explain import describe
from hab_analysis.results import attempt_words, timelines
from hab_analysis.results.attempt_files import AttemptFiles, answer_text, read_attempt, reference, warnings
from hab_analysis.results.branches import branch_groups, parent_of, read_nested
from hab_analysis.results.search import count_matches, event_texts, in_context, phrase_pattern, step_texts
from hab_analysis.results.summary import short_names
from hab_analysis.results.threads import (
    Thread,
    answered,
    call_text,
    call_title,
    in_order,
    result_note,
    rewrite_note,
    threads,
)

#: With more threads than this, single-call threads are only listed.
_MAX_THREADS = 10
_FOLD_LINES = 12
_FOLD_CHARS = 1500
_COLOURS = {"pass": "green", "fail": "red", "error": "yellow"}
_PASS_COLOURS = {True: "green", False: "red", None: None}
_MAX_SPANS = 8
_FOLD_MATCHES = 3


def choose(entries: Sequence[Entry], name: str) -> list[Entry]:
    """The attempts whose id starts with `name`, or whose task matches it."""
    chosen = [
        entry
        for entry in entries
        if entry.attempt.attempt_id.startswith(name.replace("-", "")) or fits(entry.attempt.task_id, name)
    ]
    if not chosen:
        raise hab.unknown("attempt, task or run", name, {entry.attempt.task_id for entry in entries})
    return chosen


def choose_one(entries: Sequence[Entry], name: str) -> Entry:
    if len(chosen := choose(entries, name)) > 1:
        raise hab.HabError(f"{name} matches {count(len(chosen), 'attempt')}.", "Give the start of one attempt's id.")
    return chosen[0]


def print_list(entries: Sequence[Entry]) -> None:
    marked = {name for run in {entry.run for entry in entries} for name in marks.marked_ids(run)}

    def row(entry: Entry) -> list[object]:
        attempt = entry.attempt
        cells = [
            attempt.attempt_id[:8],
            attempt.task_id,
            entry.agent,
            _verdict(entry),
            attempt.metadata.get("num_steps"),
        ]
        return [*cells, "yes" if attempt.attempt_id in marked else "no"] if marked else cells

    print_table(["attempt", "task", "agent", "verdict", "steps", *(["notes"] if marked else [])], map(row, entries))


def print_search(entries: Sequence[Entry], phrase: str) -> list[Entry]:
    """List the attempts whose steps have the phrase, and return them."""
    pattern, found = phrase_pattern(phrase), []
    for entry in entries:
        try:
            trajectory = entry.run.trajectory(entry.attempt)
        except hab.HabError as error:
            say(f"Attempt {entry.attempt.attempt_id[:8]} was not searched. {error.cause}")
            continue
        if trajectory and (n_matches := count_matches(pattern, trajectory, entry.attempt)):
            found.append((entry, n_matches))
    if found:
        rows = ((e.attempt.attempt_id[:8], e.attempt.task_id, e.agent, _verdict(e), n) for e, n in found)
        print_table(("attempt", "task", "agent", "verdict", "matches"), rows)
    click.echo(f"Found in {len(found):,} of {count(len(entries), 'attempt')}.")
    return [entry for entry, _ in found]


def print_attempt(
    entry: Entry, runs: Sequence[hab.Run], *, steps: Sequence[int] = (), full: bool = False, search: str = ""
) -> None:
    """With `steps`, print only those steps, unabridged, each after its latest input. With `search`, its matches.

    Its branches and its readers' notes are looked for in `runs`.
    """
    files, timeline = read_attempt(entry), timelines.read_timeline(entry)
    for problem in files.problems:
        say(problem)
    tree = threads(files.trajectory) if files.trajectory else []
    by_number = {step.number: step for thread in tree for step in thread.steps}
    is_damaged = entry.attempt.trajectory and not files.trajectory
    if beyond := [step for step in steps if step not in by_number]:
        fix = "Its trajectory is damaged." if is_damaged else f"This attempt has {count(len(by_number), 'step')}."
        raise hab.HabError(f"There is no step {beyond[0]}.", fix)
    lines = [*header(entry)]
    if search:
        unanswered = files.trajectory.unanswered if files.trajectory and not steps else ()
        click.echo("\n".join([*lines, *_matches(entry, tree, unanswered, set(steps or by_number), search, full)]))
        return
    lines += [click.style(one_line(note), fg="magenta") for note in files.label_notes]
    lines += [*_branches(entry, runs), *_answer_history(timeline)]
    for step in (by_number[number] for number in sorted(set(steps))):
        latest = answered(step)
        rewritten = [event for event in step.added if event not in latest]
        lines += _input(step, step.shown if full else [*rewritten, *latest], True)
        lines += _step(entry, step, files, timeline, True)
    if not steps:
        lines += [*_tree(entry, tree, files, timeline, full), *_outcome(entry, files, full)]
    click.echo("\n".join([*lines, *_notes(entry, runs, steps)]))


def _verdict(entry: Entry) -> str:
    kinds = attempt_words.kinds(entry.attempt)
    return attempt_words.verdict(entry.attempt) + f" ({', '.join(kinds)})" * bool(kinds)


def header(entry: Entry) -> Iterator[str]:
    attempt = entry.attempt
    verdict = click.style(one_line(_verdict(entry)), fg=_COLOURS.get(entry.verdict), bold=True)
    yield f"{click.style(one_line(attempt.task_id), bold=True)}  {verdict}"
    yield one_line(f"{entry.agent}, attempt {attempt.attempt_id}")
    yield one_line(attempt_words.effort(attempt) + (f", {attempt.stop_reason}" if attempt.stop_reason else ""))
    yield from (click.style(one_line(warning), fg="yellow") for warning in warnings(attempt))
    yield from map(one_line, attempt_words.verdict_notes(attempt))


def _branches(entry: Entry, runs: Sequence[hab.Run]) -> Iterator[str]:
    everything = (*read_nested(runs), *read(runs))
    found = {e.attempt.attempt_id: e for e in everything if parent_of(e) == entry.attempt.attempt_id}
    names = short_names(list(dict.fromkeys(each.agent for each in found.values())))
    return (one_line(group.sentence()) for group in branch_groups(found.values(), names))


def _notes(entry: Entry, runs: Sequence[hab.Run], steps: Collection[int]) -> Iterator[str]:
    found: dict[marks.Mark, None] = {}
    for run in runs:  # A run and its copy may each have some.
        try:
            found |= dict.fromkeys(marks.read_marks(run, entry.attempt.attempt_id))
        except hab.HabError as error:
            say(error.cause)
    for mark in (mark for mark in found if not steps or mark.step in steps):
        yield from (rule(f"note on step {mark.step} by {mark.author}, {mark.marked_at[:10]}"), _quote(mark.note, True))


def _tree(entry: Entry, tree: Sequence[Thread], files: AttemptFiles, timeline: Timeline, full: bool) -> Iterator[str]:
    missed = {finding.step for finding in files.findings or () if finding.kind == "miss"}
    is_brief = not full and len(tree) > _MAX_THREADS
    printed = [thread for thread in tree if not is_brief or len(thread.steps) > 1 or thread.steps[0].number in missed]
    if len(tree) > 1:
        yield rule(count(len(tree), "conversation"))
        yield from (one_line(f"{'  ' * (t.depth + 1)}{_title(t)}: {_name(t)}") for t in tree)
    if len(printed) < len(tree):
        yield f"  ... {count(len(tree) - len(printed), 'single call')} not printed (--step N shows one, --full all)"
    for thread in printed:
        if len(tree) > 1:
            yield rule(_title(thread), "=")
        for step in thread.steps:
            yield from _input(step, step.added, full)
            yield from _step(entry, step, files, timeline, full)
    yield from _events(files.trajectory.unanswered if files.trajectory else (), full)


def _matches(
    entry: Entry,
    tree: Sequence[Thread],
    unanswered: Iterable[hab.Event],
    steps: Collection[int],
    phrase: str,
    full: bool,
) -> Iterator[str]:
    pattern, n_matches, n_steps = phrase_pattern(phrase), 0, 0
    places = [
        (step, f"step {step.number}" + f": {_name(thread)}" * (len(tree) > 1), step_texts(step, entry.attempt))
        for thread in tree
        for step in thread.steps
        if step.number in steps
    ]
    for step, title, texts in (*places, (None, "after the last step", event_texts(unanswered))):
        if not (found := [(kind, match) for kind, text in texts for match in pattern.finditer(text)]):
            continue
        n_matches, n_steps = n_matches + len(found), n_steps + bool(step)
        yield rule(title)
        for kind, match in found if full else found[:_FOLD_MATCHES]:
            before, words, after = map(visible, in_context(match))
            yield f"  {kind:10}{before}{click.style(words, fg='yellow', bold=True)}{after}"
        if not full and (more := found[_FOLD_MATCHES:]):
            yield f"  ... {len(more):,} more (--full shows them)"
    yield f"\n{n_matches:,} match{'es' * (n_matches != 1)} in {n_steps:,} of {count(len(steps), 'step')}"


def _title(thread: Thread) -> str:
    return f"conversation {thread.number} ({thread.span}{f', from step {thread.parent}' if thread.parent else ''})"


def _name(thread: Thread) -> str:
    return f"{thread.label} -> {thread.reply}" if thread.reply else thread.label


def _input(step: hab.Step, events: Iterable[hab.Event], full: bool) -> Iterator[str]:
    if note := rewrite_note(step):
        yield "\n" + click.style(note, fg="yellow")
    yield from _events(events, full)


def _events(events: Iterable[hab.Event], full: bool) -> Iterator[str]:
    for event in events:
        if isinstance(event, hab.Reply):
            yield rule("shown as the model's reply")
            yield from _turn(hab.Turn(event), full)
        elif isinstance(event, hab.ToolResult):
            yield from (rule(f"shown as the result of {event.call_id}"), *_result(event, full))
        else:
            yield from (rule(event.role), _quote(event.text, full), *_images(event.images))


def _step(entry: Entry, step: hab.Step, files: AttemptFiles, timeline: Timeline, full: bool) -> Iterator[str]:
    yield rule(f"step {step.number}" + (f", by {one_line(step.turn.helper)}" if step.turn.helper else ""))
    if entry.attempt.lineage and step.number in entry.attempt.lineage.edited_steps:
        yield click.style("Edited: this reply was given with `hab branch --reply`, not by the model.", fg="yellow")
    yield from _turn(step.turn, full)
    if note := result_note(step, entry.attempt):
        yield click.style(one_line(note), fg="yellow")
    yield from _changes(timeline, step.number, full)
    for finding in files.findings or ():
        if finding.step == step.number and finding.kind == "miss":
            yield click.style(one_line(f"missed {finding.item}: {finding.cause}"), fg="magenta")


def _answer_history(timeline: Timeline) -> Iterator[str]:
    if len(spans := timelines.spans(timeline)) > 1:
        texts = [click.style(f"{span.steps}: {span.verdict}", fg=_PASS_COLOURS[span.passed]) for span in spans]
        yield "The answer after " + "; ".join(["...", *texts[-_MAX_SPANS:]] if len(texts) > _MAX_SPANS else texts)
    if downturn := timelines.downturn(timeline):
        yield click.style(downturn[1], fg="red", bold=True)
    if timeline.note:
        yield click.style(one_line(timeline.note), dim=True)


def _changes(timeline: Timeline, number: int, full: bool) -> Iterator[str]:
    if number > len(timeline.steps):
        return
    state = timeline.steps[number - 1]
    lines = timelines.change_lines(state)
    shown = lines if full else lines[:_FOLD_LINES]
    yield from (click.style(f"{verb:8}{visible(text)}", fg="blue") for verb, text in shown)
    if len(shown) < len(lines):
        yield f"  ... {count(len(lines) - len(shown), 'more file')} (--full shows them)"
    if now := timelines.answer_now(timeline, number):
        yield click.style(now, fg=_PASS_COLOURS[state.score.passed if state.score else None], bold=True)


def _turn(turn: hab.Turn, full: bool) -> Iterator[str]:
    if turn.reply.reasoning:
        yield click.style(f"reasoning\n{_quote(turn.reply.reasoning, full, '  ~ ')}", dim=True)
    if turn.reply.text:
        yield _quote(turn.reply.text, True)
    for call, results in in_order(turn):
        if call:
            yield click.style(f"{one_line(call_title(call))}\n{_quote(call_text(call), full, '  $ ')}", fg="cyan")
        yield from (line for result in results for line in _result(result, full))


def _result(result: hab.ToolResult, full: bool) -> Iterator[str]:
    if result.text or not result.images:
        yield _quote(result.text or "(no output)", full, "  ! " if result.is_error else "  | ")
    yield from _images(result.images)


def _images(images: Iterable[hab.Image]) -> Iterator[str]:
    return (one_line(f"image {image.name} ({image.media_type}, {count(len(image.data), 'byte')})") for image in images)


def _outcome(entry: Entry, files: AttemptFiles, full: bool) -> Iterator[str]:
    findings = files.findings or ()
    absent = "(stored, but it cannot be read)" if entry.attempt.answer else "(none)"
    yield rule("answer")
    yield _quote(absent if files.answer is None else answer_text(entry, files.answer), full)
    for title, text in reference(entry).items():
        yield from (rule(title.lower()), _quote(text, full))
    metrics = [
        f"{name}: {value:.6g}" if isinstance(value, float) else f"{name}: {spell(value)}"
        for name, value in entry.attempt.metrics.items()
        if isinstance(value, int | float | str)
    ]
    for title, lines, whole in (
        ("metrics", metrics, True),
        ("wrongly included", [_finding(f, full) for f in findings if f.kind == "extra"], full),
        ("missed", [_finding(f, full) for f in findings if f.kind == "miss"], True),
    ):
        if lines:
            yield from (rule(title), _quote("\n".join(lines), whole))


def _finding(finding: hab.Finding, full: bool) -> str:
    related = (textwrap.indent(f"{title}: {text}", "    ") for title, text in finding.context.items() if full)
    return "\n".join([describe(finding), *related])


def rule(title: str, line: str = "-") -> str:
    return "\n" + click.style(f"{line * 2} {one_line(title)} ".ljust(60, line), bold=True)


def _quote(text: str, full: bool, margin: str = "  ") -> str:
    """Every line gets a margin, so that quoted text cannot be mistaken for hab's own output."""
    text = text.replace("\r\n", "\n").rstrip("\n")
    shown = text if full else "\n".join(text[:_FOLD_CHARS].split("\n")[:_FOLD_LINES])
    lines = [margin + visible(line) for line in shown.split("\n")]
    if len(shown) < len(text):
        lines.append(f"  ... {len(text) - len(shown):,} more characters (--full shows them)")
    return "\n".join(lines)


def visible(line: str) -> str:
    """Escapes invisible characters, which may be why a command failed. Emoji and some scripts need the two joiners."""
    hidden = {c for c in set(line) - {"\u200c", "\u200d"} if unicodedata.category(c) in ("Cf", "Zl", "Zp")}
    return printable(line.translate({ord(c): ascii(c)[1:-1] for c in hidden}))
