"""The project works when it is installed, away from its checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.commands import ledger

CHECKOUT = Path(__file__).parents[1]


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", "--system-certs", *arguments], check=True)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    uv("venv", "--python", sys.executable, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_bm25_runs_on_the_sample(tmp_path, venv, origin):
    if origin == "wheel":
        uv("build", "--wheel", "--no-build-isolation", "--python", sys.executable, "--out-dir", tmp_path, CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
    elif (CHECKOUT / ".git").exists():
        package = f"git+{CHECKOUT.as_uri()}"
    else:
        pytest.skip("this is no git checkout")
    pinned = ("--constraints", CHECKOUT / "constraints.txt", "--reinstall-package", "healthagentbench")
    uv("pip", "install", "--python", venv, *pinned, package)

    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    command = [venv / "bin" / "hab", "run", "--harness", "bm25", "--source", "sample", "--out", "run"]
    subprocess.run(command, check=True, cwd=tmp_path, env=env)
    assert [line["status"] for line in ledger(tmp_path / "run")] == ["scored"] * 3
    assert "FAILED" not in subprocess.check_output([venv / "bin" / "hab", "plugins"], cwd=tmp_path, env=env, text=True)


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    broken = []
    for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
