import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

INTERRUPTED = """
import signal, sys, hab_main
sys.addaudithook(lambda event, given: event == "import" and given[0] == "attrs" and signal.raise_signal(signal.SIGINT))
hab_main.main()
"""


def test_ctrl_c_while_the_command_loads_prints_no_traceback():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
