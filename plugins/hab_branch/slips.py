"""The built-in slips. Each changes what one reply does, as a model might have by mistake."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from random import Random

import attrs

import hab

#: Such as NCT01234567 or patient_0042.
_ID = re.compile(r"\b[A-Za-z][A-Za-z_-]*\d{4,}\b")
#: A line of a here-document or a compound command, without which the shell would fail at once.
_STRUCTURE = re.compile(r"<<|^\s*([A-Z]+|do|done|then|else|fi|esac|[)}\]'\"]+)\s*$|(\b(do|then)|[:({\[\\])\s*$")
_COMMANDS = ("command", "cmd")


class _ArgumentSlip(hab.Slip):
    """Changes one text among the arguments of one tool call."""

    @abstractmethod
    def edits(self, name: str, text: str, output: str, seen: Sequence[hab.Turn], random: Random) -> Iterator[str]:
        """Faulty values for the argument `name`. Its call gave `output`, and `seen` are the steps before."""

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        *seen, turn = trajectory.turns[:step]
        outputs = {result.call_id: result.text for result in turn.results}
        choices = [
            (call, name, edited)
            for call in turn.reply.tool_calls
            for name, text in call.arguments.items()
            if isinstance(text, str)
            for edited in self.edits(name, text, outputs.get(call.id, ""), seen, random)
        ]
        if not choices:
            return None
        call, name, edited = random.choice(choices)
        changed = attrs.evolve(call, arguments={**call.arguments, name: edited})
        return attrs.evolve(turn.reply, tool_calls=tuple(changed if c is call else c for c in turn.reply.tool_calls))


class DroppedLine(_ArgumentSlip):
    """Leaves one line out of a file or a script."""

    name = "dropped_line"

    def edits(self, name: str, text: str, output: str, seen: Sequence[hab.Turn], random: Random) -> Iterator[str]:
        lines = text.splitlines(keepends=True)
        droppable = [at for at, line in enumerate(lines) if line.strip() and not _STRUCTURE.search(line)]
        if len(droppable) > 1:
            at = random.choice(droppable)
            yield "".join(lines[:at] + lines[at + 1 :])


class WrongId(_ArgumentSlip):
    """Replaces an id with another that the model has seen, or else mistypes a digit."""

    name = "wrong_id"

    def edits(self, name: str, text: str, output: str, seen: Sequence[hab.Turn], random: Random) -> Iterator[str]:
        if not (ids := _ID.findall(text)):
            return
        right = random.choice(ids)
        shown = {each for turn in seen for result in turn.results for each in _ID.findall(result.text)}
        others = sorted(each for each in shown - set(ids) if _shape(each) == _shape(right))
        at = len(right) - random.randint(1, 4)
        mistyped = right[:at] + random.choice("0123456789".replace(right[at], "")) + right[at + 1 :]
        yield re.sub(rf"\b{right}\b", random.choice(others) if others else mistyped, text)


class CutOutput(_ArgumentSlip):
    """Pipes a command into `head`, so that the model misses most of what it would have read."""

    name = "cut_output"

    def edits(self, name: str, text: str, output: str, seen: Sequence[hab.Turn], random: Random) -> Iterator[str]:
        sizes = [size for size in (3, 5, 10, 20, 30, 50, 100) if 2 * size <= len(output.splitlines())]
        if name in _COMMANDS and sizes and not re.search(r"\n|#|[;&]$", text.strip()):
            command = re.sub(r"\s*\|\s*head\b[^|;&]*$", "", text.strip())
            yield f"{command} | head -n {random.choice(sizes[-3:])}"


class EarlyStop(hab.Slip):
    """Gives the model's final reply at a step where it still had work to do."""

    name = "early_stop"

    def plant(self, task: hab.Task, trajectory: hab.Trajectory, step: int, random: Random) -> hab.Reply | None:
        turn = trajectory.turns[step - 1]
        closing = [each.reply for each in trajectory.turns if each.conversation == turn.conversation][-1]
        if step == 1 or not turn.reply.tool_calls or closing.tool_calls or closing.finish != "end":
            return None
        return closing


def _shape(name: str) -> str:
    return re.sub(r"\d", "0", name)


SLIPS = (DroppedLine(), WrongId(), CutOutput(), EarlyStop())
