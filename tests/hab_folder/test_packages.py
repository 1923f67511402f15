"""What is installed for a folder, and that none of the folder's code runs on the host."""

import json
import platform
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

import hab
from hab_folder.node_packages import NodeProject
from hab_folder.python_packages import python_toolkit
from hab_folder.requirements import Requirements
from hab_toolkits import packages
from support.folders import wheel, write

MACHINE = platform.machine().replace("arm64", "aarch64")
PROJECT = "[project]\nname = 'mine'\n"


def read(files):
    with tempfile.TemporaryDirectory() as folder:
        return Requirements(write(Path(folder), files))


def test_a_requirements_file_is_read_as_pip_reads_it():
    needs = read(
        {
            "requirements.txt": "\ufeff# Ours\r\n-r deps/base.txt\r\n-e .[cli]  # us\r\n--no-binary :all:\r\n"
            "a==1 \\\r\n  --hash=sha256:00\r\n-i https://pypi.example/simple\r\nb ; os_name == 'nt'",
            "deps/base.txt": "-cpins.txt\n--requirement=../requirements.txt\nc[x]>=2\n./libs/tools",
            "deps/pins.txt": "c<3",
            "pyproject.toml": PROJECT + "dependencies = ['d']\n"
            "optional-dependencies = {cli = ['e', 'mine[more]'], more = ['f'], dev = ['pytest']}",
            "libs/tools/pyproject.toml": "[project]\nname = 'tools'\ndependencies = ['g']",
            "libs/tools/src/tools.py": "",
        }
    )
    others = {"a==1 --hash=sha256:00", "-i https://pypi.example/simple", "b ; os_name == 'nt'"}
    assert (set(needs.lines), needs.constraints) == ({"c[x]>=2", *"defg", *others}, ["c<3"])
    assert [each.paths for each in needs.projects.values()] == [("libs/tools/src", "libs/tools"), (".",)]


def test_a_lock_pins_versions_and_a_local_name_is_never_fetched():
    lock = "[[package]]\nname = 'a'\nversion = '1.2'\n"
    for version, marker in (("1", "python_full_version < '3.11'"), ("2", "python_full_version >= '3.11'")):
        lock += f"[[package]]\nname = 'b'\nversion = '{version}'\nresolution-markers = [\"{marker}\"]\n"
    needs = read(
        {
            "pyproject.toml": PROJECT + "dependencies = ['a', 'Our_Tools', 'member']\n[tool.uv]\n"
            "sources = {our-tools = {path = 'tools'}, member = {workspace = true}}\nworkspace.members = ['parts/*']",
            "tools/pyproject.toml": "[project]\nname = 'our-tools'",
            "parts/one/pyproject.toml": "[project]\nname = 'member'\ndependencies = ['b']",
            "uv.lock": lock,
        }
    )
    assert needs.lines == ["a", "b"]
    assert needs.constraints == [
        "a==1.2",
        "b==1 ; python_full_version < '3.11'",
        "b==2 ; python_full_version >= '3.11'",
    ]


@pytest.mark.parametrize(
    ("given", "allowed", "refused"),
    [("^1.2.3", "1.9", "2.0"), ("^0.2.3", "0.2.9", "0.3"), ("~1.2.3", "1.2.9", "1.3"), ("1.2", "1.2", "1.2.1")],
)
def test_poetrys_own_ranges(given, allowed, refused):
    (line,) = read({"pyproject.toml": f"[tool.poetry.dependencies]\npython = '^3.11'\na = '{given}'"}).lines
    assert list(Requirement(line).specifier.filter(["0.1", allowed, refused])) == [allowed]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("git+https://example.org/a.git#egg=a", "is source code"),
        ("-e git+ssh://git@example.org/a.git", "is source code"),
        ("a @ https://example.org/a.tar.gz", "is source code"),
        ("a.tar.gz", "is source code"),
        ("-e ../other", "outside the agent's folder"),
        ("a @ file:///home/me/a", "outside the agent's folder"),
        ("-r /etc/hostname", "outside the agent's folder"),
        ("pip install openai", "is not a requirement"),
    ],
)
def test_what_cannot_be_installed_is_refused_by_its_line(line, cause):
    with pytest.raises(hab.HabError, match=rf"requirements\.txt, line 2.* {cause}"):
        read({"requirements.txt": f"openai\n{line}\n", "a.tar.gz": ""})


PIECES = ["a", "-e", "-r", "--editable=", "-f", ".", "..", "/", "[x]", " ", "@", "==1", ";", "#", "\\\n", "\n", "file:"]


@given(st.lists(st.sampled_from([*PIECES, "https://x/y", ".whl", "--hash=", "--pre", "'", "é"]), max_size=8))
def test_the_installer_is_never_given_a_folder_or_an_option_that_builds(pieces):
    try:
        lines = read({"requirements.txt": "".join(pieces), "a/setup.py": ""}).lines
    except hab.HabError:
        return
    for line in lines:
        if not line.startswith(("-f", "https://")):
            url = Requirement(line.partition(" --hash")[0]).url
            assert url is None or url.endswith(".whl")


def test_only_a_change_of_packages_installs_them_again(tmp_path):
    def versions(**files):
        write(tmp_path, {name.replace("_", "."): text for name, text in files.items()})
        return python_toolkit(Requirements(tmp_path)).version, NodeProject(tmp_path).toolkit("/code").version

    first = versions(requirements_txt="a\nb", package_json='{"dependencies": {"a": "1"}}', agent_py="")
    same = '{"version": "2.0.0", "scripts": {"start": "node b.js"}, "dependencies": {"a": "1"}}'
    assert versions(requirements_txt="# Ours\nb\r\na\n", package_json=same, agent_py="print()") == first
    assert not {*versions(requirements_txt="a==2\nb", package_json='{"dependencies": {"a": "2"}}')} & {*first}


@pytest.mark.slow
def test_no_python_build_code_runs_on_the_host(tmp_path):
    build = f"open({str(tmp_path / 'ran')!r}, 'w')"
    backend = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    files = {"setup.py": build, "backend.py": build, "uv.toml": "no-binary = true"}
    files |= {"pyproject.toml": f"{backend}{PROJECT}dynamic = ['version', 'dependencies']"}
    folder = write(tmp_path / "agent", {**files, "requirements.txt": "-e .\n--no-index\n-f vendor\nready"})
    wheel(folder / "vendor", "ready", "")
    python_toolkit(Requirements(folder)).install(tmp_path / "kit", MACHINE)
    assert (tmp_path / "kit/ready.py").exists()

    (tmp_path / "index").mkdir()
    with tarfile.open(tmp_path / "index/unbuilt-1.0.tar.gz", "w:gz") as archive:
        archive.add(folder, "unbuilt-1.0")
    write(folder, {"requirements.txt": f"--no-index\n--no-binary :all:\n-f {(tmp_path / 'index').as_uri()}\nunbuilt"})
    with pytest.raises(hab.HabError, match=r"unbuilt.*no usable wheels.*Only wheels are installed"):
        python_toolkit(Requirements(folder)).install(tmp_path / "other", MACHINE)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_container_gets_the_packages_for_its_own_python(tmp_path):
    folder = write(tmp_path / "agent", {"requirements.txt": "--no-index\n-f .\nold ; python_version == '3.10'\nnew"})
    for name in ("old", "new"):
        wheel(folder, name, "")
    toolkit = python_toolkit(Requirements(folder))
    assert toolkit.for_python("3.10").version != toolkit.version
    toolkit.for_python("3.10").install(tmp_path / "kit", MACHINE)
    assert {path.name for path in (tmp_path / "kit").glob("*.py")} == {"old.py", "new.py"}


@pytest.mark.slow
def test_no_npm_script_runs_on_the_host(tmp_path, monkeypatch):
    npm = packages._wheel_npm(tmp_path / "npm")  # Unpacked once for both installs
    monkeypatch.setattr(packages, "_wheel_npm", lambda _: npm)
    scripts = dict.fromkeys(("preinstall", "install", "postinstall", "prepare"), f"touch {tmp_path / 'ran'}")

    def manifest(name, **fields):
        return json.dumps({"name": name, "version": "1.0.0", "scripts": scripts, **fields})

    needed = {"packed": "file:packed.tgz", "local": "file:lib"}
    files = {"package.json": manifest("mine", dependencies=needed), "lib/package.json": manifest("local")}
    folder = write(tmp_path / "agent", {**files, ".npmrc": "ignore-scripts=false"})
    with tarfile.open(folder / "packed.tgz", "w:gz") as archive:
        archive.add(write(tmp_path / "package", {"package.json": manifest("packed")}), "package")
    NodeProject(folder).toolkit("/code").install(tmp_path / "kit", MACHINE)
    assert (tmp_path / "kit/node_modules/packed/package.json").exists()
    assert (tmp_path / "kit/node_modules/local").readlink() == Path("/code/lib")

    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a"
    subprocess.run(commit, shell=True, cwd=tmp_path / "package", check=True)
    write(folder, {"package.json": manifest("mine", dependencies={"packed": f"git+file://{tmp_path}/package"})})
    with pytest.raises(hab.HabError, match=r"EALLOWGIT.*Nothing is installed from git"):
        NodeProject(folder).toolkit("/code").install(tmp_path / "other", MACHINE)
    assert not (tmp_path / "ran").exists()
