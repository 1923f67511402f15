import json

import pytest
from click.testing import CliRunner

from hab_analysis.detect.commands import score_detector
from support.records import RunBuilder


@pytest.fixture
def run(tmp_path):
    return RunBuilder(tmp_path / "run")


@pytest.fixture
def score(tmp_path):
    """Score files, or lists of `(attempt, score)` or `(attempt, score, more fields)`, in this process."""

    def score(run, *predictions, flags=("--json",)):
        arguments = [run.path, *flags]
        for number, given in enumerate(predictions):
            if isinstance(given, list):
                rows = [
                    {"attempt_id": getattr(attempt, "attempt_id", attempt), "score": value, **dict(*more)}
                    for attempt, value, *more in given
                ]
                (given := tmp_path / f"{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            arguments += ["--predictions", given]
        done = CliRunner().invoke(score_detector, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in flags else done

    return score
