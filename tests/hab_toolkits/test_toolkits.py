"""Real installs of small packages. Pi's tests cover the usual case: an npm on the host and Node from PyPI."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hab
from hab_toolkits import npm_toolkit, pip_install, pip_toolkit

pytestmark = pytest.mark.slow

MACHINE = platform.machine().replace("arm64", "aarch64")
OTHER = {"x86_64": "aarch64", "aarch64": "x86_64"}[MACHINE]
FIT_NODE = {
    "platform": "linux",
    "arch": "x64",
    "version": "v22.19.0",
    "glibc": "2.28",
    "sharedObjects": ["linux-vdso.so.1", "/lib/libstdc++.so.6", "/lib/libc.so.6", "/lib64/ld-linux-x86-64.so.2"],
}


def machine_of(program):
    with program.open("rb") as file:
        header = file.read(20)
    assert header[:4] == b"\x7fELF"
    return {62: "x86_64", 183: "aarch64"}[header[18]]


def test_a_host_with_no_node_and_no_npm_installs_linux_builds_for_another_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    commands = {"esbuild": "@esbuild/linux-*/bin/esbuild"}
    npm_toolkit("kit", "esbuild@0.25.0", commands=commands).install(tmp_path, OTHER)
    assert [machine_of(tmp_path / "bin" / name) for name in ("node", "esbuild")] == [OTHER, OTHER]
    shutil.rmtree(tmp_path / "bin")  # Over 100 MB.


@pytest.mark.parametrize(
    ("differences", "is_taken"),
    [
        ({}, True),
        ({"version": "v22.9.0"}, False),
        ({"platform": "darwin"}, False),
        ({"arch": "arm64"}, False),
        ({"glibc": "2.39"}, False),
        ({"glibc": ""}, False),
        ({"sharedObjects": ["/lib/libnode.so.127"]}, False),
    ],
)
def test_the_hosts_node_is_used_only_if_it_would_run_in_the_sandbox(tmp_path, monkeypatch, differences, is_taken):
    from hab_toolkits.packages import _host_node

    node = tmp_path / "node"
    node.write_text(f"#!/bin/sh\necho '{json.dumps(FIT_NODE | differences | {'execPath': str(node)})}'")
    node.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert _host_node("x86_64", "22.19") == (node if is_taken else None)


def test_a_python_command_runs_wherever_the_toolkit_is_put(tmp_path):
    pip_toolkit("cow", "cowsay==6.1").install(tmp_path / "draft", MACHINE)
    moved = (tmp_path / "draft").rename(tmp_path / "moved")
    said = subprocess.run([sys.executable, "-S", moved / "bin" / "cowsay", "-t", "moo"], capture_output=True, text=True)
    assert "| moo |" in said.stdout, said.stderr


def test_wheels_are_for_the_sandboxs_machine_and_python(tmp_path):
    pip_install(tmp_path, OTHER, ["markupsafe==3.0.2"], python="3.13")
    (compiled,) = tmp_path.rglob("*.so")
    assert machine_of(compiled) == OTHER and "cpython-313" in compiled.name


@pytest.mark.parametrize("toolkit", [npm_toolkit("kit", "is-number@99.0.0"), pip_toolkit("kit", "cowsay==99")])
def test_a_failed_install_names_the_package(tmp_path: Path, toolkit):
    with pytest.raises(hab.HabError, match=r"Cannot install \S+99"):
        toolkit.install(tmp_path, MACHINE)


def test_a_toolkit_is_installed_again_only_when_its_recipe_changes():
    assert npm_toolkit("a", "b@1").version == npm_toolkit("a", "b@1").version != npm_toolkit("a", "b@2").version
