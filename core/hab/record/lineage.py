"""Lineage: how a replay, branch, rollout or injection derives from its parent attempt."""

from typing import Any, Literal, Self

from attrs import evolve, frozen

type BranchKind = Literal["replay", "branch", "rollout", "injection"]
#: `model` is another model, or another setting of it.
type Edit = Literal["message", "reply", "system_prompt", "instruction", "model"]


@frozen(kw_only=True)
class NewPrompt:
    """What a branch's model is sent in place of the agent's system prompt, the task's instruction, or both."""

    system: str | None = None
    instruction: str | None = None


@frozen
class Injection:
    """A slip that `hab inject` planted, in this attempt or in the steps that it replays."""

    slip: str
    step: int
    #: A fail would not prove that an inherited slip caused it: the parent recovered from it, or the user intervened.
    is_excused: bool = False


@frozen(kw_only=True)
class OwnSteps:
    """A lineage's steps as the new attempt numbers them. Concurrent calls may come in another order than before."""

    branch: int | None = None
    slip: int | None = None
    edited: tuple[int, ...] = ()


@frozen(kw_only=True)
class Lineage:
    """Attempts with the same `branch_id` had the same start."""

    kind: BranchKind
    branch_id: str
    parent_id: str
    parent_run_id: str = ""
    #: The parent's first step that is not replayed. A replay has none.
    step: int | None = None
    #: That step's number in this attempt, if it differs.
    own_step: int | None = None
    #: What the user changed at that step.
    edits: tuple[Edit, ...] = ()
    #: The steps whose replies the user wrote, here or in an ancestor.
    edited_steps: tuple[int, ...] = ()
    injection: Injection | None = None

    @property
    def first_own_step(self) -> int | None:
        return self.own_step or self.step

    @property
    def has_other_prompt(self) -> bool:
        """Whether its model was sent something at the branch's step that the parent's was not."""
        return not {"message", "system_prompt", "instruction"}.isdisjoint(self.edits)

    def renumbered(self, own: OwnSteps) -> Self:
        return evolve(
            self,
            own_step=None if own.branch == self.step else own.branch,
            edited_steps=own.edited or self.edited_steps,
            injection=self.injection and evolve(self.injection, step=own.slip or self.injection.step),
        )

    def metadata(self) -> dict[str, Any]:
        """The keys that describe it in a trace. A key with no value is left out."""
        injection = self.injection
        keys = {
            "branch_kind": self.kind,
            "branch_id": self.branch_id,
            "parent_attempt_id": self.parent_id,
            "parent_run_id": self.parent_run_id,
            "branch_step": self.step,
            "branch_own_step": self.own_step,
            "branch_edits": list(self.edits),
            "edited_steps": list(self.edited_steps),
            "injected": injection is not None,
            "slip": injection and injection.slip,
            "slip_step": injection and injection.step,
            "slip_excused": injection and injection.is_excused,
        }
        return {key: value for key, value in keys.items() if value}
