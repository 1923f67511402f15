"""`hab run` beside plain Harbor, at scale, and under faults, on the 110 published tasks with filler records.

Overhead: the oracle, four at once on bubblewrap, started by `hab run -c` and by `harbor run -c` from one job file,
three times each in turn after one run to warm up (medians). Then Harbor again, with each task's data as loose files.

Scale: the bash loop on a scripted model (three turns), 32 at once, delivering to a loopback Laminar. Time per attempt
is from the first start to the last finish in the ledger, so start-up favours neither size. Memory is hab's peak.

Faults: the large run again, with a fifth of the model's replies a 429, 500, 529 or a dropped stream, and SIGKILL when a
quarter, a half and three quarters of the slots are scored.

Arguments: any of `overhead` and `scale` (which includes the faults). TASKS=10 makes a quick trial.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

from hab.testing import Call, Drop, Fail, Say, ScriptedModel
from hab_harbor.renderer import COPY_DATA
from support import bench
from support.commands import HAB, hab, ledger
from support.full_mirror import full_mirror
from support.laminar import Laminar

TASKS = int(os.environ.get("TASKS", "110"))
REPEATS = 10
FAULTS = [Fail(429, retry_after=0.1), Fail(500), Fail(529), Drop()]


def timed(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def job_file(tasks):
    job = {
        "n_concurrent_trials": 4,
        "environment": {"import_path": "hab_harbor:Bubblewrap"},
        "datasets": [{"path": tasks}],
        "agents": [{"name": "oracle"}],
    }
    Path(f"{tasks}.json").write_text(json.dumps(job))
    return f"{tasks}.json"


def by_hab(tasks):
    seconds = timed([*HAB, "run", "-c", job_file(tasks), "--out", "run"])
    assert [line["passed"] for line in ledger("run")] == [True] * TASKS
    shutil.rmtree("run")
    return seconds


def by_harbor(tasks):
    seconds = timed([Path(sys.executable).with_name("harbor"), "run", "-c", job_file(tasks), "--quiet"])
    assert [float(path.read_text()) for path in Path("jobs").glob("*/*/verifier/reward.txt")] == [1] * TASKS
    shutil.rmtree("jobs")
    return seconds


def overhead():
    by_hab("tasks")
    pairs = [(by_hab("tasks"), by_harbor("tasks")) for _ in range(3)]
    ours, plain = map(statistics.median, zip(*pairs, strict=True))
    bench.report("hab run / plain Harbor", ours / plain, at_most=1.1, detail=f"{ours:.1f} s and {plain:.1f} s")

    shutil.copytree("tasks", "loose")
    for folder in Path("loose").glob("*/environment"):
        (folder / "data").mkdir()
        subprocess.run(["tar", "-xf", folder / "data.tar", "-C", folder / "data"], check=True)
        (folder / "data.tar").unlink()
        dockerfile = (folder / "Dockerfile").read_text()
        (folder / "Dockerfile").write_text(dockerfile.replace(COPY_DATA, "COPY data /workspace/data/"))
    os.sync()
    loose = by_harbor("loose")
    bench.report("plain Harbor on loose files / hab run", loose / ours, at_least=4, detail=f"{loose:.1f} s")


def agent(failing):
    """Reads a little, then answers rightly for even topics and wrongly for odd ones."""
    gold = defaultdict(str)
    for task in Path("tasks").iterdir():
        gold[task.name.rpartition("_")[2]] += (task / "tests" / "gold.txt").read_text()
    chance = random.Random(5)

    def script(request):
        if chance.random() < failing:
            return chance.choice(FAULTS)
        if request.turn == 0:
            command = "cd data; cat topic_id.txt; echo; cat topic.txt; head -c 3000 $(ls trials/* | head -3)"
            return Call("bash", {"command": command})
        topic = request.results[0].split()[0]
        answer = "NCT90000000" if int(topic) % 2 else gold[topic]
        return Call("write_submission", {"content": answer}) if request.turn == 1 else Say("Done.")

    return script


def start(command, out, attempts, env):
    run = ["run", "--harness", "bash-loop", "--model", "anthropic/claude-sonnet-4-5", "--limit", str(TASKS), "--out"]
    arguments = [*(run if command == "run" else ["resume"]), out, "--attempts", str(attempts), "--concurrency", "32"]
    with Path("log").open("a") as log:
        return subprocess.Popen([*HAB, *arguments], env=os.environ | env, stdout=log, stderr=log)


def fault_free(out, attempts):
    with ScriptedModel(agent(0)) as model, Laminar() as laminar:
        _, status, usage = os.wait4(start("run", out, attempts, model.env | laminar.env).pid, 0)
    assert status == 0, Path("log").read_text()[-3000:]
    lines = ledger(out)
    first, last = min(line["started_at"] for line in lines), max(line["finished_at"] for line in lines)
    return (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds() / len(lines), usage.ru_maxrss


def verdicts(out):
    return [((line["task_id"], line["repeat"]), line["passed"]) for line in ledger(out) if line["status"] == "scored"]


def scale():
    (small_sec, small_kb), (large_sec, large_kb) = fault_free("small", 1), fault_free("large", REPEATS)
    sizes = f"{TASKS * REPEATS:,} / {TASKS} attempts"
    times, peaks = f"{large_sec:.3f} s and {small_sec:.3f} s", f"{large_kb >> 10} MB and {small_kb >> 10} MB"
    bench.report(f"time per attempt, {sizes}", large_sec / small_sec, at_most=1.3, detail=times)
    bench.report(f"peak memory, {sizes}", large_kb / small_kb, at_most=1.3, detail=peaks)

    expected = dict(verdicts("large"))
    assert set(expected.values()) == {True, False}
    with ScriptedModel(agent(0.2)) as model, Laminar() as laminar:
        for quarter in (1, 2, 3):
            with start("run" if quarter == 1 else "resume", "faulty", REPEATS, model.env | laminar.env) as process:
                while scored_so_far() < len(expected) * quarter / 4:
                    assert process.poll() is None, Path("log").read_text()[-3000:]
                    time.sleep(0.3)
                process.kill()
        assert start("resume", "faulty", REPEATS, model.env | laminar.env).wait() == 0, Path("log").read_text()[-3000:]
    lines, traces = ledger("faulty"), laminar.traces()
    times_scored = Counter(slot for slot, _ in verdicts("faulty"))
    statuses = ", ".join(f"{n} {status}" for status, n in Counter(line["status"] for line in lines).items())
    not_once = sum(times_scored[slot] != 1 for slot in {*expected, *times_scored})
    bench.report(
        "slots not scored exactly once", not_once, at_most=0, detail=f"{statuses}; {len(model.requests)} calls"
    )
    roots = Counter(span.trace_id for trace in traces.values() for span in trace.spans if span.parent_id is None)
    undelivered = sum(line["status"] == "scored" and not roots[line["trace_id"]] for line in lines)
    twice = f"{sum(n > 1 for n in roots.values())} delivered twice"
    bench.report("scored attempts not delivered", undelivered, at_most=0, detail=twice)
    differing = sum(expected[slot] != passed for slot, passed in verdicts("faulty"))
    bench.report("verdicts that differ from the fault-free run", differing, at_most=0)


def scored_so_far():
    path = Path("faulty/attempts.jsonl")
    lines = path.read_bytes().splitlines() if path.exists() else []
    return sum(b'"status": "scored"' in line for line in lines)


with tempfile.TemporaryDirectory() as scratch:
    os.environ |= {"HAB_MIRROR": str(full_mirror()), "HAB_HOME": f"{scratch}/home"}
    os.environ |= {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    os.environ.pop("HAB_LMNR_PROJECT_API_KEY", None)
    os.chdir(scratch)
    hab("build", "--limit", TASKS)
    for part in sys.argv[1:] or ["overhead", "scale"]:
        {"overhead": overhead, "scale": scale}[part]()
bench.finish()
