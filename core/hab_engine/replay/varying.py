"""Making the second replay's sandbox differ from the first's, in ways in which the parent's may have differed too.

A step that reads the machine then varies between replays, and is not taken for a forged one.
"""

import hab
from hab_engine.plan import Plan, Slot

#: Uses up process ids, inodes, and some disk or memory, in a folder that checkpoints leave out.
_COMMAND = "mkdir -p /tmp/.hab; head -c 8388608 /dev/zero > /tmp/.hab/filler; for _ in {1..200}; do (:); done"


def is_varied(plan: Plan, slot: Slot) -> bool:
    return slot.repeat == 1 and plan.is_replay(slot)


async def vary(sandbox: hab.Sandbox) -> None:
    await sandbox.run(_COMMAND, timeout_sec=60)
