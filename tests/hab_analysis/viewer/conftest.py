import contextlib
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from hab.where import Where
from hab_analysis.viewer.contents import Scope
from hab_analysis.viewer.server import open_viewer
from support.findings import Explaining
from support.reading import command, extra_column, install
from support.studied import studied_run

__all__ = ["command", "extra_column", "install"]
expect.set_options(timeout=30_000)

#: A tab starts with no other test's theme, and waits a quarter of a second for news instead of two.
_NEW_TAB = """
if (location.protocol !== "about:" && location.protocol !== "chrome-error:" && !sessionStorage.started) {
  sessionStorage.started = true;
  localStorage.clear();
}
const later = setTimeout;
setTimeout = (act, ms, ...rest) => later(act, act.name === "poll" ? 250 : ms, ...rest);
"""


@pytest.fixture
def serve():
    """Start `hab view`'s server on a thread, and return its address."""
    with contextlib.ExitStack() as stack:

        def start(run, author="first reader", has_text=True, **where):
            viewer = stack.enter_context(open_viewer(Scope([run], Where.of(where), has_text=has_text), 0, author))
            threading.Thread(target=viewer.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(viewer.shutdown)
            return viewer.url

        yield start


@pytest.fixture(scope="module")
def browser():
    """Not one for the session: while Playwright runs, its event loop keeps other tests from starting theirs."""
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        pytest.skip("there is no chromium or google-chrome on PATH")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=[*offline, "--disable-gpu"])


@pytest.fixture(scope="module")
def window(browser):
    """A module's tests open their tabs in one window, since a new window costs as much again as a tab."""
    window = browser.new_context(viewport={"width": 1280, "height": 720})
    window.new_page()  # The window would close with its last tab.
    window.add_init_script(_NEW_TAB)
    return window


@pytest.fixture
def problems():
    """What the tabs threw, logged or asked of other hosts. A test that expects some of it removes that."""
    return []


@pytest.fixture
def page(window, serve, problems):
    """A tab. It closes before any server does, since it keeps asking for news, and so do any that the test opens."""
    listeners = {
        "weberror": lambda thrown: problems.append(thrown.error),
        "console": lambda message: problems.append(message.text),
        "request": lambda r: r.url.startswith(("file:", "http://127.0.0.1:")) or problems.append(r.url),
    }
    for event, listener in listeners.items():
        window.on(event, listener)
    yield window.new_page()
    for tab in window.pages[1:]:
        tab.close()
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert problems == []


@pytest.fixture
def studied(tmp_path, install):
    install(Explaining())
    return studied_run(tmp_path / "run")


@pytest.fixture
def write(tmp_path, command):
    def write(run):
        command("report", run.path, "--html", tmp_path / "report.html")
        return (tmp_path / "report.html").as_uri()

    return write
