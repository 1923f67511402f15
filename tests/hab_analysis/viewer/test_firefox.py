"""Every view in Firefox, driven over WebDriver BiDi, since Playwright needs a build of its own."""

import itertools
import json
import re
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

from hab.record.marks import read_marks
from support.findings import Explaining
from support.studied import studied_run

pytestmark = pytest.mark.slow

#: No name is looked up, so nothing but the viewer can be reached.
_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0, "network.captive-portal-service.enabled": False}
_WAIT = """new Promise((found, missing) => {
  const [selector, text] = %s;
  const look = () => [...document.querySelectorAll(selector)].find((each) => each.textContent.includes(text));
  setInterval(() => look() && found(look()), 50);
  setTimeout(() => missing(new Error(document.body.innerText)), 60000);
})"""


class Firefox:
    """One tab. `logged` holds what its console said."""

    def __init__(self, socket):
        self._socket, self._ids, self.logged = socket, itertools.count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(120)))["type"] == "event":
            self.logged.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def find(self, selector, text=""):
        expression = _WAIT % json.dumps([selector, text])
        found = self._send("script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=True)
        assert found["type"] == "success", (selector, text, found["exceptionDetails"]["text"])
        return found["result"]

    def click(self, selector, text=""):
        call = {"functionDeclaration": "(element) => element.click()", "arguments": [self.find(selector, text)]}
        self._send("script.callFunction", **call, target={"context": self._tab}, awaitPromise=False)

    def type(self, text):
        presses = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self._send("input.performActions", context=self._tab, actions=[{"type": "key", "id": "k", "actions": presses}])


@pytest.fixture
def firefox(tmp_path):
    found = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("there is no firefox on PATH")
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in _PREFERENCES.items()))
    command = [found, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(match[0] for line in process.stderr if (match := re.search(r"ws://127\S+", line)))
            with connect(f"{address}/session", proxy=None, open_timeout=60) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def test_every_view_works_and_a_live_run_is_followed(firefox, tmp_path, install, serve, write):
    install(Explaining())
    studied = studied_run(tmp_path / "run")
    firefox.open(serve(studied.run))
    firefox.find(".results", "50.0%")
    studied.builder.add("task_3", error="provider")
    studied.builder.add("task_3", passed=False)
    firefox.find(".grid [data-verdict=error] + [data-verdict=fail]")

    firefox.click(".leads a", "Error step 3")
    firefox.find("#step-3:focus")
    firefox.type("wCut.")
    firefox.click("button", "Save")
    firefox.find(".remark", "Cut.first reader")
    assert [mark.note for mark in read_marks(studied.run, studied.fail.attempt_id)] == ["Cut."]
    firefox.click(".known .action", "7 branches")
    firefox.click(".branches [data-verdict=pass]")
    firefox.find("#row-3:focus mark", "| head -n 1")
    for tab, selector, text in (
        ("attempts", ".attempts", "step 3, located"),
        ("compare", ".flips", "task_1"),
        ("detectors", ".prose", "It lists too early."),
        ("marks", ".prose", "Cut."),
    ):
        firefox.click(f"#to-{tab}")
        firefox.find(selector, text)

    firefox.open(f"{write(studied)}#/attempt/{studied.fail.attempt_id}")
    firefox.find(".reader")
    firefox.type("/record")
    firefox.find(".status", "1 match in 1 of 5 steps")
    assert firefox.logged == []
