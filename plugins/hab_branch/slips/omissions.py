"""Slips in which the model leaves something out: the end of an output, a line of a list, or the rest of its work."""

import itertools
import re
from collections.abc import Iterator, Sequence
from random import Random

import attrs

import hab
from hab.slips import argument_texts
from hab_branch.slips.edits import LIMIT, Edit, TextSlip, apply

_ROUND_SIZES = (3, 5, 10, 15, 20, 30, 40, 50, 60, 80, 100, 150, 200, 300, 500, 800, 1000, 1500, 2000, 3000, 4000, 5000)
#: A slice of this size or more is taken to be of characters.
_LONG_SLICE = 200
_PIPE_TO_HEAD = re.compile(r"( ?\| ?head (?:-n ?|-))\d+")
_COMMANDS = ("command", "cmd")
_COUNTS = ("limit", "max_lines", "max_results")
#: A line that opens or closes something, without which the rest would not run.
_STRUCTURE = re.compile(r"<<|(\b(do|then)|[:\\|&])\s*$|^\s*[\w.\[\]]+ ?=")


class CutOutput(hab.Slip):
    """Prints too little, so that the model concludes from part of an output. It cuts only as this agent does."""

    name = "cut_output"

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        turn, calls = trajectory.turns[step - 1], [call for each in trajectory.turns for call in each.reply.tool_calls]
        texts = list(argument_texts([call.arguments for call in calls]))
        pipes = sorted({pipe for text in texts for pipe in _PIPE_TO_HEAD.findall(text)})
        habits = {int(found["size"]) for text in texts for found in LIMIT.finditer(text)}
        outputs = {result.call_id: result.text for result in turn.results}
        choices = []
        for call in turn.reply.tool_calls:
            output = outputs.get(call.id, "")
            n_lines = len(output.splitlines())
            for text in argument_texts(call.arguments):
                choices += [apply(turn.reply, text, edit) for edit in _tighter(text, output, habits)]
            for text in filter(_takes_a_pipe, argument_texts([call.arguments.get(name) for name in _COMMANDS])):
                ends = (f"{pipe}{size}" for pipe in pipes for size in _smaller(n_lines, habits))
                choices += [apply(turn.reply, text, Edit(len(text), len(text), end)) for end in ends]
            for name in _COUNTS:
                if any(each.name == call.name and isinstance(each.arguments.get(name), int) for each in calls):
                    choices += [_with_argument(turn.reply, call, name, size) for size in _smaller(n_lines, habits)]
        return random.choice(choices) if choices else None


class DroppedLine(TextSlip):
    """Leaves out one of several like lines of a file or a script, such as an item of a list."""

    name = "dropped_line"

    def edits(self, text: str) -> Iterator[Edit]:
        lines = list(re.finditer(r".*\n?", text))
        for line, following in itertools.pairwise(lines):
            if _is_item(line[0]) and _is_item(following[0]) and _opening(line[0]) == _opening(following[0]):
                yield Edit(*line.span())
                yield Edit(line.end() - 1, following.start() + len(following[0].removesuffix("\n")))


class EarlyStop(hab.Slip):
    """Gives the model's final reply at a step where it still had work to do."""

    name = "early_stop"
    #: It is always the last step of a short transcript, so its form gives it away.
    is_default = False

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        turn = trajectory.turns[step - 1]
        closing = [each.reply for each in trajectory.turns if each.conversation == turn.conversation][-1]
        if step == 1 or not turn.reply.tool_calls or closing.tool_calls or closing.finish != "end":
            return None
        return closing


def _tighter(text: str, output: str, habits: set[int]) -> Iterator[Edit]:
    for found in LIMIT.finditer(text):
        size = int(found["size"])
        is_chars = found["chars"] or (found[0].startswith("[") and size >= _LONG_SLICE)
        shown = len(output) if is_chars else len(output.splitlines())
        yield from (Edit(*found.span("size"), str(new)) for new in _smaller(min(size, shown), habits))


def _smaller(shown: int, habits: set[int]) -> Sequence[int]:
    """Limits that show from a fifth to two thirds as much. Those that the agent uses elsewhere come first."""
    own, usual = ([size for size in sizes if shown / 5 <= size <= shown / 1.5] for sizes in (habits, _ROUND_SIZES))
    return sorted(own) or usual


def _takes_a_pipe(command: str) -> bool:
    return not (re.search(r"\n|#|[;&\s]$", command) or LIMIT.search(command))


def _with_argument(reply: hab.Reply, call: hab.ToolCall, name: str, value: int) -> hab.Reply:
    changed = attrs.evolve(call, arguments={**call.arguments, name: value})
    return attrs.evolve(reply, tool_calls=tuple(changed if each is call else each for each in reply.tool_calls))


def _is_item(line: str) -> bool:
    """Whether it holds an id or a number, and stands on its own."""
    is_balanced = all(line.count(left) == line.count(right) for left, right in ("()", "[]", "{}"))
    is_closed = not any(line.count(quote) % 2 for quote in "'\"")
    return is_balanced and is_closed and bool(re.search(r"\d\d", line)) and not _STRUCTURE.search(line)


def _opening(line: str) -> str:
    """Its indent and first word, with each run of digits alike."""
    return re.sub(r"[\da-f]*\d[\da-f]*", "0", re.findall(r"^\W*\w*", line)[0])
