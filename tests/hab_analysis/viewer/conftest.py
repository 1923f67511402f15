import contextlib
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from hab_analysis.viewer.contents import Scope
from hab_analysis.viewer.server import open_viewer
from support.reading import command, extra_column, install

__all__ = ["command", "extra_column", "install"]
expect.set_options(timeout=30_000)


@pytest.fixture
def serve():
    """Start `hab view`'s server on a thread, and return its address."""
    with contextlib.ExitStack() as stack:

        def start(run, author="first reader", has_text=True, **where):
            viewer = stack.enter_context(open_viewer(Scope([run], where, has_text=has_text), 0, author))
            threading.Thread(target=viewer.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(viewer.shutdown)
            return viewer.url

        yield start


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        pytest.skip("there is no chromium or google-chrome on PATH")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=[*offline, "--disable-gpu"])


@pytest.fixture
def page(browser, serve):
    """It closes before any server does, since it keeps asking for news."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "http://127.0.0.1:")) or problems.append(r.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def write(tmp_path, command):
    def write(run):
        command("report", run.path, "--html", tmp_path / "report.html")
        return (tmp_path / "report.html").as_uri()

    return write
