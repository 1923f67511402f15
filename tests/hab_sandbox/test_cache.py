import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hab
from hab_harbor.runner import HarborRunner
from hab_harbor.sandbox.adapter import upload_toolkit
from hab_sandbox import cache
from support.sandboxes import attempt, render


@pytest.fixture(autouse=True)
def _cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))


def greeter(installs, version="1"):
    def install(folder, machine):
        installs.append(machine)
        time.sleep(0.1)
        (folder / "bin").mkdir(0o700)
        (folder / "greet.sh").write_text(f"#!/bin/sh\necho hello {version} {machine}")
        (folder / "greet.sh").chmod(0o700)
        (folder / "bin" / "greet").symlink_to("../greet.sh")

    return hab.Toolkit("greeter", version, install)


def test_a_toolkit_is_installed_once_for_each_version_and_machine():
    installs = []

    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: cache.toolkit_folder(greeter(installs), "x86_64"), range(4)))
    folders |= {
        cache.toolkit_folder(greeter(installs, "2"), "x86_64"),
        cache.toolkit_folder(greeter(installs), "aarch64"),
    }

    assert len(folders) == 3
    assert installs == ["x86_64", "x86_64", "aarch64"]


def test_a_failed_install_leaves_nothing_that_could_be_used():
    def install(folder, machine):
        (folder / "half").touch()
        raise ConnectionResetError("cut off")

    with pytest.raises(hab.HabError, match="Cannot install greeter: cut off"):
        cache.toolkit_folder(hab.Toolkit("greeter", "1", install), "x86_64")

    assert {path.name for path in cache.toolkit_folder(greeter([]), "x86_64").iterdir()} == {"bin", "greet.sh"}


def test_a_toolkits_name_cannot_leave_the_cache():
    with pytest.raises(hab.HabError, match="cannot be named"):
        cache.toolkit_folder(hab.Toolkit("../up", "1", print), "x86_64")


@pytest.mark.slow
def test_a_toolkit_is_on_the_path_and_read_only_for_harnesses_and_harbors_agents(tmp_path):
    async def agent(sandbox):
        greeting = f"hello 1 {cache.host_machine()}\n"
        assert (await sandbox.run("greet")).text == greeting
        assert (await sandbox.with_environment(lambda environment: environment.exec("greet"))).stdout == greeting
        assert (await sandbox.run("grep -q ' /opt/hab/greeter ro,' /proc/self/mountinfo")).exit_code == 0

    attempt(render(tmp_path), agent, toolkits=[greeter([])])


@pytest.mark.slow
def test_a_toolkit_is_uploaded_for_the_sandboxs_machine(tmp_path):
    async def agent(sandbox):
        await sandbox.with_environment(lambda environment: upload_toolkit(environment, greeter([]), "aarch64"))
        assert (await sandbox.run("/opt/hab/greeter/bin/greet")).text == "hello 1 aarch64\n"

    attempt(render(tmp_path), agent)


@pytest.mark.slow
def test_a_tasks_packages_are_installed_before_the_run_and_read_only(tmp_path, capsys):
    task = render(tmp_path, packages=("six==1.17.0",))
    HarborRunner().prepare(hab.SandboxSettings("bubblewrap"), [task, task], [])
    assert capsys.readouterr().err.count("Installing six") == 1

    async def agent(sandbox):
        output = await sandbox.run("python3 -c 'import six; print(six.__version__); open(six.__file__, \"a\")'")
        assert "1.17.0" in output.text
        assert "Read-only" in output.text or "Permission denied" in output.text

    attempt(task, agent)
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_unpacked_data_is_shared_and_follows_a_rebuilt_task(tmp_path):
    first, same, other = (
        render(tmp_path / at, inputs={"a": data}) for at, data in zip("123", (b"x", b"x", b"y"), strict=True)
    )
    archive = first.path / "environment" / "data.tar"

    assert cache.data_folder(archive) == cache.data_folder(same.path / "environment" / "data.tar")
    (other.path / "environment" / "data.tar").replace(archive)
    assert (cache.data_folder(archive) / "a").read_bytes() == b"y"


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "changed": lambda path: path.write_bytes(path.read_bytes().upper()),
    "emptied": lambda path: path.write_bytes(b""),
    "added to": lambda path: path.with_name("extra").touch(),
    "unreadable": lambda path: path.chmod(0o600),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_is_rebuilt(tmp_path, damage):
    archive = render(tmp_path).path / "environment" / "data.tar"

    def contents(folder):
        return {path: (path.stat().st_mode, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}

    for folder, name in [
        (lambda: cache.data_folder(archive), "trials/one.xml"),
        (lambda: cache.toolkit_folder(greeter([]), "x86_64"), "greet.sh"),
    ]:
        whole = contents(folder())
        damage(folder() / name)
        assert contents(folder()) == whole


def test_a_toolkit_cached_before_there_were_checksums_is_not_installed_again():
    installs = []
    folder = cache.toolkit_folder(greeter(installs), "x86_64")
    [checksum] = folder.parent.glob(".*.sum")
    checksum.unlink()

    assert cache.toolkit_folder(greeter(installs), "x86_64") == folder
    assert len(installs) == 1
