"""The pytest plugin of `make quick`. It skips a test at the moment that the test starts another program.

A sandbox, a browser, a cluster and the `hab` command are all other programs, so no test needs a mark.
"""

import asyncio
import logging
import os
import signal
import sys
import threading

import pytest

_STARTS = {"os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"}
_REASON = "it starts another program; `make test` runs it"


class _Guard:
    """Watches each test through its setup and its call, on every thread."""

    is_on = False
    has_stopped_one = False

    def audit(self, event, _arguments):
        if event in _STARTS and self.is_on and not _is_importing():
            self.has_stopped_one = True
            reminder = threading.Timer(1, os.kill, (os.getpid(), signal.SIGUSR1))
            reminder.daemon = True
            reminder.start()
            pytest.skip(_REASON)

    def interrupt(self, *_):
        """The skip may have ended only a thread or a task, while the test waits for its program."""
        if self.is_on and self.has_stopped_one:
            pytest.skip(_REASON)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self):
        self.has_stopped_one = False
        return (yield from self.pytest_runtest_call())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        self.is_on = True
        try:
            return (yield)
        finally:
            self.is_on = False
            if self.has_stopped_one:
                asyncio._set_running_loop(None)  # Playwright leaves its loop on the thread when it cannot start.

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        """The code under test may turn the skip into an error or a wrong value, which later tests would get too."""
        had_stopped_one = self.has_stopped_one
        try:
            return (yield)
        finally:
            if self.has_stopped_one and not had_stopped_one and fixturedef.cached_result:
                skip = pytest.skip.Exception(_REASON)
                fixturedef.cached_result = (None, fixturedef.cached_result[1], (skip, None))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if self.has_stopped_one and report.when != "teardown":
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, _REASON)
        return report


def _is_importing():
    """Some libraries ask a program about the machine as they load."""
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None


def pytest_unconfigure():
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # A late reminder would kill a Python that is shutting down.


def pytest_configure(config):
    guard = _Guard()
    sys.addaudithook(guard.audit)
    signal.signal(signal.SIGUSR1, guard.interrupt)
    # A task that the skip ended would be reported, long after its test, as a failure that nobody looked at.
    logging.getLogger("asyncio").addFilter(lambda record: _REASON not in record.getMessage())
    config.pluginmanager.register(guard)
