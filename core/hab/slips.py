"""The `Slip` protocol: a kind of error that `hab inject` puts into a passed attempt."""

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
        """That step's reply as a careless model might have written it, or None if this slip does not apply there.

        Change its `text` or `tool_calls` with `attrs.evolve`, and add nothing that reveals the change. Make every
        choice with `random`. A slip that is specific to one suite returns None for the tasks of other suites.
        """
