"""`hab score-detector` against reading the same attempts, at 10,000 attempts (or the sizes given as arguments).

The run has 110 patients. An attempt has from 2 to 12 commands, each with an output of 300 words from a vocabulary of
20,000, so a transcript has about 14 kB. Every score is different, and fails have error steps of two origins. The
baseline loads each attempt's trajectory and answer, which any model of the text needs. Both run once in this
process, with the modules loaded, and each figure is processor time.
"""

import contextlib
import io
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import hab_analysis.detect.scoring  # noqa: F401
from hab.shell import shell
from support import bench
from support.records import RunBuilder, conversation


def build(folder, size):
    run, draw = RunBuilder(folder / "run"), random.Random(0)
    words = [f"w{number}" for number in range(20_000)]
    outputs = [" ".join(draw.choices(words, k=300)) for _ in range(1000)]
    with (folder / "predictions.jsonl").open("w") as file:
        for number in range(size):
            passed, step = draw.random() < 0.5, draw.randint(1, 3)
            label = draw.choice([{"explained_step": step}, {"injected": True, "error_step": step}])
            trajectory = conversation(*(("cat", text) for text in draw.choices(outputs, k=draw.randint(2, 12))))
            attempt = run.add(f"task_{number % 110}", passed=passed, trajectory=trajectory, metadata=label)
            said = {"score": (draw.random() + 0.3 * (not passed)) / 1.3, "step": 2, "cause": "skimmed"}
            print(json.dumps({"attempt_id": attempt.attempt_id, **said}), file=file)
    return run.run


def read(run):
    for attempt in run.attempts():
        run.trajectory(attempt), run.submission(attempt)


def score(run):
    arguments = ["score-detector", str(run.path), "--predictions", str(run.path.parent / "predictions.jsonl"), "--json"]
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        shell.main(arguments, standalone_mode=False)
    scores = json.loads(printed.getvalue())
    assert not scores["missing"] and len(scores["by_origin"]) == 2 and scores["baselines"]["bag_of_words"]["beaten"]


def seconds(work, run):
    start = time.process_time()
    work(run)
    return time.process_time() - start


for size in map(int, sys.argv[1:] or (10_000,)):
    with tempfile.TemporaryDirectory() as folder:
        run = build(Path(folder), size)
        reading, scoring = seconds(read, run), seconds(score, run)
    detail = f"{scoring:.1f} s against {reading:.1f} s"
    bench.report(f"score-detector over reading the attempts, {size:,}", scoring / reading, at_most=5, detail=detail)
bench.finish()
