"""The reference harness: a model, a shell, and a loop."""

import hab


@hab.hookimpl
def hab_harnesses() -> list[type[hab.Harness]]:
    from hab_bash_loop.loop import BashLoop

    return [BashLoop]
