"""A kind of mistake that `hab inject` can plant."""

from abc import abstractmethod
from random import Random
from typing import Protocol

from hab.conversation import Reply
from hab.record.trajectory import Trajectory
from hab.tasks import Task


class Slip(Protocol):
    """One way in which a model goes wrong at a step. Subclass this, name it, and write `plant`."""

    name: str

    @abstractmethod
    def plant(self, task: Task, trajectory: Trajectory, step: int, random: Random) -> Reply | None:
        """The reply of that step of a pass as a careless model might have written it, or None if it has no such slip.

        Change its `text` or `tool_calls` with `attrs.evolve`, and add nothing that gives the change away. Take every
        choice from `random`. A suite's own kind returns None for the tasks of other suites.
        """
