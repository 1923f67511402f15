"""How soon a run of 10,000 attempts (or the size given as an argument) is usable under `hab view`.

The run is that of `hab demo`, with its five agents' ledger lines, of about 5 kB each, repeated over 110 tasks. The
clock starts as the `hab view` process does, with Chromium already open, and stops when the results and the grid of
tasks have been painted. Then the list of attempts is opened and searched, and one attempt is read, each timed alone.
Each figure is the median of five. The target is a time that a person waits, so the ratio is to a fixed time: three
seconds for the start, which includes importing SciPy, and two for each click.
"""

import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from playwright.sync_api import sync_playwright

from support import bench
from support.commands import HAB, hab, ledger

TARGETS_SEC = {
    "from typing the command to the results": 3,
    "opening the list": 2,
    "searching it": 2,
    "opening an attempt": 2,
}
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def large_demo(run, size):
    hab("demo", "--out", run)
    lines = ledger(run)
    tasks = sorted({line["task_id"] for line in lines})
    copies = []
    for number, task in zip(range(110), itertools.cycle(tasks)):
        shutil.copytree(run / "tasks" / task, run / "tasks" / f"task_{number}")
        copies += [line | {"task_id": f"task_{number}"} for line in lines if line["task_id"] == task]
    with (run / "attempts.jsonl").open("w") as file:
        for line in itertools.islice(itertools.cycle(copies), size):
            print(json.dumps(line | {"attempt_id": uuid.uuid4().hex}), file=file)
    return run


def visit(browser, run):
    page, times = browser.new_page(), [time.perf_counter()]

    def painted(selector):
        page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector, timeout=120_000)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        times.append(time.perf_counter())

    with subprocess.Popen([*HAB, "view", run, "--port=0"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as view:
        try:
            page.goto(view.stdout.readline().decode().strip(), wait_until="commit")
            painted(".grid .square")
            page.keyboard.press("a")
            painted(".attempts tbody a")
            page.get_by_role("searchbox").fill("task 7 hasty")
            painted(".attempts tbody a")
            page.locator(".attempts tbody a").first.click()
            painted("#step-1")
        finally:
            page.close()
            view.terminate()
    return [end - start for start, end in itertools.pairwise(times)]


size = int(sys.argv[1]) if sys.argv[1:] else 10_000
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    run = large_demo(Path(folder, "run"), size)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*OFFLINE, "--disable-gpu"])
    visits = [visit(browser, run) for _ in range(5)]
for (stage, target), times in zip(TARGETS_SEC.items(), zip(*visits, strict=True), strict=True):
    seconds = statistics.median(times)
    bench.report(f"{stage}, over {target} s, {size:,} attempts", seconds / target, at_most=1, detail=f"{seconds:.2f} s")
bench.finish()
