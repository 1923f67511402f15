"""`hab show` with two attempts: what the viewer's side by side shows, with B under A."""

import itertools
from collections.abc import Iterator, Sequence

import click

import hab
from hab.record.query import Entry
from hab.terminal import count, one_line
from hab_analysis.diff.attempts import AttemptDiff
from hab_analysis.diff.items import VERBS, Item
from hab_analysis.diff.rows import SAME, MarkedBlock, Row
from hab_analysis.diff.sides import read_side
from hab_analysis.diff.texts import Marked
from hab_analysis.report.explain import describe
from hab_analysis.report.show import header, rule, visible
from hab_analysis.results.attempt_files import read_attempt
from hab_analysis.viewer.attempt_data import detail

_LETTERS, _SIGNS, _COLOURS, _BRACKETS = "AB", "-+", ("red", "green"), (("[-", "-]"), ("{+", "+}"))
_GIST_CHARS = 60


def print_pair(a: Entry, b: Entry, *, steps: Sequence[int] = (), full: bool = False) -> None:
    """With `steps`, print only the rows that have those steps of either attempt, unabridged."""
    details = [detail(entry, read_attempt(entry), {}) for entry in (a, b)]
    diff = AttemptDiff(read_side(a.attempt, details[0]), read_side(b.attempt, details[1]))
    lengths = [sum(map(len, side.threads)) for side in diff.sides]
    if beyond := [step for step in steps if step > max(lengths)]:
        raise hab.HabError(f"There is no step {beyond[0]}.", f"The longer attempt has {count(max(lengths), 'step')}.")
    lines = []
    for letter, entry, data in zip(_LETTERS, (a, b), details, strict=True):
        first, *rest = itertools.chain(header(entry), map(one_line, data["problems"]))
        lines += [f"{letter}  {first}", *(f"   {line}" for line in rest)]
    lines += ["", click.style(diff.summary(), bold=True)]
    lines.append("Lines: - only in A, + only in B, ~ in another order. Words: [-only in A-], {+only in B+}.")
    for row in diff.rows:
        if not steps or any(step and step.number in steps for step in row.steps):
            lines += _row(diff, row, full or bool(steps))
    click.echo("\n".join([*lines, *([] if steps else _outcome(diff, full))]))


def _row(diff: AttemptDiff, row: Row, full: bool) -> Iterator[str]:
    a, b = row.steps
    if a and b and row.state != "differs" and not full:
        name = f"step {a.number}" if a.number == b.number else f"steps {a.number} and {b.number}"
        gist = " -> ".join(filter(None, (a.name, a.intent[:_GIST_CHARS])))
        yield click.style(one_line(f"== {name}, {SAME[row.state]}: {gist}"), dim=True)
        named = (
            _line(each.text, at, side, diff.items)
            for side, blocks in enumerate(row.blocks)
            for each in blocks
            for at in each.text.mentions
        )
        yield from dict.fromkeys(named)
        return
    if row is diff.parting:
        yield rule("they diverge here", "=")
    for side, step in enumerate(row.steps):
        if step:
            remark = SAME.get(row.state) if a and b else f"which {_LETTERS[1 - side]} lacks"
            yield rule(", ".join(filter(None, (_LETTERS[side], f"step {step.number}", step.name, remark))))
            for each in row.blocks[side]:
                yield from (_label(each), *_text(each.text, side, diff.items, full))
    yield ""


def _label(marked: MarkedBlock) -> str:
    block = marked.block
    parts = [block.role or block.title or block.kind, *["error"] * block.failed, *map("image {}".format, block.images)]
    return click.style(one_line(", ".join(parts) + " (differs)" * marked.is_relabelled), fg="cyan")


def _text(text: Marked, side: int, items: Sequence[Item], full: bool) -> Iterator[str]:
    shown = range(len(text.lines)) if full else text.shown
    for before, at in itertools.pairwise([-1, *shown, len(text.lines)]):
        if hidden := range(before + 1, at):
            changed = f", {n:,} changed" if (n := sum(line in text.changed for line in hidden)) else ""
            yield click.style(f"        ... {count(len(hidden), 'line')}{changed}", dim=True)
        if at < len(text.lines):
            yield _line(text, at, side, items, full)


def _line(text: Marked, at: int, side: int, items: Sequence[Item], full: bool = False) -> str:
    """Every line has a margin, so that quoted text cannot be mistaken for hab's own output."""
    line, words = text.lines[at], text.changed.get(at)
    length = len(line) - (line.endswith("\r") and not (words and words[-1][1] == len(line)))
    parts, at_end = [], 0
    for start, end in [(0, length)] if full else text.shown[at]:
        parts.append(" ... " * (start > 0))
        at_end = min(end, length)
        for first, last in words or ():
            if (first := max(first, start)) < (last := min(last, at_end)):
                word = visible(line[first:last]).join(_BRACKETS[side])
                parts += [visible(line[start:first]), click.style(word, fg=_COLOURS[side], bold=True)]
                start = last
        parts.append(visible(line[start:at_end]))
    parts.append(" ..." * (at_end < length))
    sign = "~" if at in text.moved else _SIGNS[side] if at in text.changed else " "
    quoted = f"{sign}{at + 1:5} | {''.join(parts)}"
    remarks = dict.fromkeys(f"{items[item].name}: {items[item].remark()}" for *_, item in text.mentions.get(at, ()))
    quoted = click.style(quoted, fg=_COLOURS[side]) if sign == _SIGNS[side] and words is None else quoted
    return quoted + (click.style(f"\n       ^ {one_line('; '.join(remarks))}", fg="magenta") if remarks else "")


def _outcome(diff: AttemptDiff, full: bool) -> Iterator[str]:
    for side, answer in enumerate(diff.answers):
        if diff.sides[side].answer is not None:
            yield from (rule(f"{_LETTERS[side]}, the answer"), *_text(answer, side, diff.items, full))
    yield from (rule("what differs in the result", "="), diff.answer_summary())
    for name in diff.differing_metrics:
        a, b = (side.metrics.get(name) or "none" for side in diff.sides)
        yield one_line(f"  {name}: {a} in A, {b} in B")
    for side, letter in enumerate(_LETTERS):
        own = diff.own_findings(side)
        for each in (each for each in own if each.may_decide or full):
            other = f" {_LETTERS[1 - side]}'s answer has it at line {each.other_line}." if each.other_line else ""
            first = "" if each.row is None else f" They first differ on it at {diff.rows[each.row].place()}."
            yield one_line(f"{letter} {VERBS[each.finding.kind]} {describe(each.finding)}")
            yield from [f" {first}{other}"] if first or other else ()
        if others := [each.finding.item for each in own if not (each.may_decide or full)]:
            yield one_line(f"{letter} wrongly included {', '.join(others)}.")
    for kind, verb in VERBS.items():
        if shared := [item.name for item in diff.items if item.kind == kind and len(item.sides) == 2]:
            yield one_line(f"Both {verb} {', '.join(shared)}.")
