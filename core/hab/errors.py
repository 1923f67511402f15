"""The three ways that work ends early: bad input, a fault outside the agent, and the agent stopping itself."""

import difflib
from collections.abc import Iterable
from typing import Self

from hab.endings import Ending, Handling, fault_handling


class HabError(Exception):
    """Bad usage or input. The shell prints the cause and the fix, and exits with status 2."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class Fault(Exception):
    """A provider, sandbox, judge, harness or disk failed. The attempt is an `error` and gets no verdict.

    `kind` is an `Ending`, or a short name that the plugin defines. A `fatal` fault would affect every attempt, so it
    stops the run. Some kinds, such as a refused key, are always fatal.
    """

    def __init__(self, kind: str, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.kind = str(kind)
        self.message = message
        self.fatal = fatal or fault_handling(kind) is Handling.STOPS_RUN


class Stop(Exception):
    """The agent ended itself, as at `max_steps` or `context_overflow`. The answer that it left is scored."""

    def __init__(self, reason: str, message: str = "") -> None:
        super().__init__(f"{reason}: {message}" if message else reason)
        self.reason = str(reason)
        self.message = message

    @classmethod
    def exited(cls, status: int, output: str) -> Self:
        """The ending of an agent's program, from its exit status as a shell gives it and what it printed."""
        reason = Ending.KILLED if 128 < status <= 128 + 64 else Ending.EXIT_STATUS
        return cls(reason, f"Exit status {status}. {output.strip()[-1000:]}".strip())


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> HabError:
    """The error for a name that is not among `known`, suggesting the closest names."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=3, cutoff=0.6)
    if nearest:
        advice = f"Did you mean {' or '.join(nearest)}?"
    elif names:
        advice = f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
    else:
        advice = "There are none."
    return HabError(f"No {kind} matches {name!r}.", f"{advice} {hint}".strip())
