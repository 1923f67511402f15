"""Root and an ordinary user get their sandboxes in different ways. Run as root, the suite tries both."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[3]
NOBODY = "65534"


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="only root can become another user")
def test_bubblewrap_works_for_an_ordinary_user():
    # Root's Python and checkout may be in its home, so the user gets a view of the machine that shows just those.
    needed = [Path(sys.base_prefix), Path(sys.prefix), CHECKOUT]
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001} | {
        Path("/tmp")
    }
    view = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    for folder in sorted(closed):
        view += ["--perms", "1777", "--tmpfs", folder]
    for path in needed:
        view += ["--dir", path, "--ro-bind", path, path]
    become = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", "--inh-caps=-all"]
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("test_bubblewrap.py"),
        f"{CHECKOUT}/tests/hab_sandbox/test_load.py::test_many_processes_get_one_sandboxs_share",
    ]

    done = subprocess.run(
        [*view, *become, *tests],
        env={"PATH": os.environ["PATH"], "HOME": "/tmp"},
        cwd="/tmp",
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
