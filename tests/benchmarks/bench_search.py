"""How long the viewer is busy for one key, on an attempt of 500 steps (or the number given as an argument).

Each step prints a real trial record, cut as the bash loop cuts it. The attempt is opened from the list, `j` is pressed,
"exclusion" is typed, the matches are walked, and every step is unfolded. A key's time is all the CPU time of the page's
main thread until it has painted, so no single task is longer. Each figure is the slowest key's, as the median of five
visits. It is compared with an attempt of a tenth of the steps, so a cost in step with the length would give 10.
"""

import itertools
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from hab_analysis.viewer.contents import Scope
from hab_analysis.viewer.page import write_page
from hab_bash_loop.loop import shorten
from support import bench
from support.records import RunBuilder
from support.trial_calls import a_step_for_each

#: Each stage's keys.
STAGES = {
    "opening it": ["Enter"],
    "the next step": ["j"] * 3,
    "typing": ["/", *"exclusion"],
    "going to a match": ["Enter", "Escape", "N", "N"],
    "unfolding every step": ["e"],
}
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def visit(browser, url):
    with browser.new_page() as page:
        page.goto(f"{url}#/attempts")
        page.locator(".attempts tbody a").first.focus()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        def press(key):
            before = busy()
            page.keyboard.press(key)
            page.wait_for_function("document.querySelector('.reader')")
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done, 50)))")
            return busy() - before

        return [max(map(press, keys)) for keys in STAGES.values()]


def measure(browser, folder, files, n_steps):
    run, html = RunBuilder(folder / f"run{n_steps}"), folder / f"{n_steps}.html"
    records = (shorten(file.read_text(), 16_000) for file in itertools.islice(itertools.cycle(files), n_steps))
    run.add(trajectory=a_step_for_each(records))
    write_page(html, Scope([run.run]))
    return list(map(statistics.median, zip(*(visit(browser, html.as_uri()) for _ in range(5)), strict=True)))


size = int(sys.argv[1]) if sys.argv[1:] else 500
data = Path(os.environ.get("HAB_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")
if not (files := sorted(data.glob("pools/*/trials/*.xml"))):
    sys.exit("This benchmark needs real trial records in $HAB_TEST_DATA/pools.")
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*OFFLINE, "--disable-gpu"])
    long, short = (measure(browser, Path(folder), files, n_steps) for n_steps in (size, size // 10))
for stage, slow, quick in zip(STAGES, long, short, strict=True):
    detail = f"{slow:.3f} s against {quick:.3f} s"
    bench.report(f"{stage}, {size:,} / {size // 10:,} steps", slow / quick, at_most=4, detail=detail)
bench.finish()
