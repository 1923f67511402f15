"""What side by side costs: the time to open two long attempts, and the time that it adds to `hab report --html`.

Each long attempt has 500 steps that print 150 lines, and every step differs. The time is from following the link to the
first paint under `hab view`, as the median of three. It is compared with opening one attempt and then the other. The
report is of 10,000 attempts (or the size given as an argument) on 110 tasks, with ten such steps of 20 lines each.
"""

import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

from playwright.sync_api import sync_playwright

from hab_analysis.viewer import embedded_pairs
from hab_analysis.viewer.contents import Scope
from hab_analysis.viewer.page import write_page
from hab_analysis.viewer.server import open_viewer
from support import bench
from support.records import RunBuilder, conversation

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
draw = random.Random(0)


def reading(n_steps, n_lines):
    """One line in ten has a dose of its own."""

    def record(step):
        doses = (draw.randrange(1000) if line % 10 == 0 else 5 for line in range(n_lines))
        return "\n".join(f"Criterion {n} of trial {step}: takes {dose} mg a day." for n, dose in enumerate(doses))

    return conversation(*((f"head -{draw.randrange(1000)} trial_{n}.xml", record(n)) for n in range(n_steps)))


def opening(browser, url, address):
    page = browser.new_page()
    page.goto(url)
    page.wait_for_selector(".grid .square")
    start = time.perf_counter()
    page.evaluate("(hash) => { location.hash = hash; }", address)
    page.wait_for_function("() => document.querySelector('.step header')", timeout=120_000)
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def writing(run, path, max_pairs):
    start = time.process_time()
    with mock.patch.object(embedded_pairs, "MAX_PAIRS", max_pairs):
        write_page(path, Scope([run.run]))
    return time.process_time() - start, path.stat().st_size


size = int(sys.argv[1]) if sys.argv[1:] else 10_000
with tempfile.TemporaryDirectory() as folder:
    long = RunBuilder(Path(folder, "long"))
    for passed in (True, False):
        long.add(passed=passed, trajectory=reading(500, 150))
    with sync_playwright() as playwright, open_viewer(Scope([long.run]), 0, "reader") as viewer:
        threading.Thread(target=viewer.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*OFFLINE, "--disable-gpu"])
        a, b = (attempt.attempt_id for attempt in long.attempts)
        pair, *alone = (
            statistics.median(opening(browser, viewer.url, address) for _ in range(3))
            for address in (f"#/pair/{a}/{b}", f"#/attempt/{a}", f"#/attempt/{b}")
        )
        viewer.shutdown()
    detail = f"{pair:.2f} s against {sum(alone):.2f} s"
    bench.report("opening the pair / its two attempts, 500 steps", pair / sum(alone), at_most=5, detail=detail)

    large, trajectories = RunBuilder(Path(folder, "large")), [reading(10, 20) for _ in range(50)]
    for number in range(size):
        harness, trajectory = draw.choice(("bash-loop", "pi")), draw.choice(trajectories)
        large.add(f"task_{number % 110}", harness=harness, passed=draw.random() < 0.5, trajectory=trajectory)
    full, bare = (writing(large, Path(folder, "page.html"), most) for most in (embedded_pairs.MAX_PAIRS, 0))
    detail = f"{full[0]:.1f} s against {bare[0]:.1f} s, and {full[1] >> 20} MiB against {bare[1] >> 20}"
    bench.report(f"the page with pairs / without, {size:,} attempts", full[0] / bare[0], at_most=1.5, detail=detail)
bench.finish()
