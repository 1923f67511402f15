"""Fixtures for the commands that read runs."""

import contextlib
import io
import json
import logging
import sys
from types import SimpleNamespace

import pytest

import hab.shell
from hab_analysis.results import report_columns


@pytest.fixture(scope="session")
def command():
    """Run `hab` in this process, which spares a second of imports each time."""

    def run(*arguments, expect=0, columns=100):
        out, err = io.StringIO(), io.StringIO()
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            patch.setattr(sys, "argv", ["hab", *map(str, arguments)])
            patch.setattr(logging.getLogger("hab"), "propagate", False)  # Or pytest takes the warnings.
            patch.setenv("COLUMNS", str(columns))
            with pytest.raises(SystemExit) as ended:
                hab.shell.main()
        assert ended.value.code == expect, out.getvalue() + err.getvalue()
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), json=lambda: json.loads(out.getvalue()))

    return run


@pytest.fixture
def extra_column(monkeypatch):
    """Add a column to every report, as a contributor would."""

    def n_calls(tasks):
        return sum(attempt.metadata["num_tool_calls"] for task in tasks for attempt in task.scored)

    added = report_columns.ReportColumn("n_calls", n_calls, "calls")
    monkeypatch.setattr(report_columns, "COLUMNS", (*report_columns.COLUMNS, added))


@pytest.fixture
def install(monkeypatch):
    """Make a suite known to this process."""
    return lambda suite: monkeypatch.setitem(hab.registry().named("hab_suites"), suite.name, suite)
