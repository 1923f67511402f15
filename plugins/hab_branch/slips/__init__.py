"""The slips that suit any suite. Each changes one reply in the agent's own style, and breaks no syntax."""

from hab_branch.slips.filters import NarrowFilter, SkippedExclusion
from hab_branch.slips.misreadings import MisreadNegation, MisreadNumber, WrongId
from hab_branch.slips.omissions import CutOutput, DroppedLine, EarlyStop

SLIPS = (
    MisreadNumber(),
    MisreadNegation(),
    SkippedExclusion(),
    NarrowFilter(),
    CutOutput(),
    WrongId(),
    DroppedLine(),
    EarlyStop(),
)
