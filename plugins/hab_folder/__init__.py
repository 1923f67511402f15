"""A folder and a command as an agent: the harness behind `--agent-dir` and `--command`."""

import hab


@hab.hookimpl
def hab_harnesses() -> list[type[hab.Harness]]:
    from hab_folder.harness import FolderAgent

    return [FolderAgent]
