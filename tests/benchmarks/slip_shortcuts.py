"""How well shortcuts find the slips in scripted agents' passes of the real pools. `make bench` leaves it out.

HAB_TEST_DATA=DIR PYTHONPATH=tests python tests/benchmarks/slip_shortcuts.py [AGENTS]
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support import slip_forms
from support.slipping import build_tasks


def main(n_agents):
    sources = sorted(Path(os.environ["HAB_TEST_DATA"], "pools").glob("ct202?"))
    with tempfile.TemporaryDirectory() as scratch:
        tasks = build_tasks(sources, Path(scratch, "tasks"))
        workspaces = [slip_forms.Workspace(task, Path(scratch, task.id)) for task in tasks]
        injected = slip_forms.inject(workspaces, range(n_agents), slips_each=3)
        planted, failed = Counter(e.slip for e in injected), Counter(e.slip for e in injected if not e.child.passed)
        print(
            f"{failed.total()} of {len(injected)} failed. A random step is right in {slip_forms.chance(injected):.2f}."
        )
        for kind in sorted(planted):
            print(f"  {kind:20} {failed[kind]} of {planted[kind]}")
        print(f"{'':35} slip  none")
        for name, (with_slip, without) in slip_forms.shortcuts(injected).items():
            print(f"{name:35} {with_slip:.2f}  {without:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 16)
