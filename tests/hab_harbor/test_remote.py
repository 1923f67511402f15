"""Remote sandboxes as far as they go without an account: Harbor's own classes and the real SDKs, against loopback."""

import asyncio
import json
import os
import random
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from harbor.environments.factory import EnvironmentFactory
from harbor.models.job.config import JobConfig
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths

import hab
from hab_harbor.runner import HarborRunner
from hab_harbor.sandbox import choice
from hab_harbor.sandbox.adapter import upload_toolkit
from hab_harbor.sandbox.relay import Relay
from support import remote
from support.microsoft import microsoft_task
from support.sandboxes import attempt, foreign, job, programs, render

CONFIGS = Path(__file__).parents[2] / "configs"
RUNNER = HarborRunner()
OURS, THEIRS = (f"hab-{uuid.uuid4().hex}" for _ in range(2))


class Cloud(BaseHTTPRequestHandler):
    """Answers from `server.replies`, by method and the end of the path, and notes each request."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        self.server.requests.append((self.command, path, json.loads(body or "null")))
        known = (
            reply
            for (method, end), reply in self.server.replies.items()
            if method == self.command and path.endswith(end)
        )
        status, reply = next(known, (404, {}))
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        server.requests, server.replies = [], {}
        url = f"http://127.0.0.1:{server.server_port}"
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": url}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        variables = {
            "KUBECONFIG": str(tmp_path / "kubeconfig"),
            "PATH": f"{programs(tmp_path / 'bin', gcloud='', docker='')}:{os.environ['PATH']}",
            **dict.fromkeys(["DAYTONA_API_URL", "MODAL_SERVER_URL"], url),
            **dict.fromkeys(["DAYTONA_API_KEY", "MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"], "invented"),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cluster(cloud, monkeypatch):
    kube_config = pytest.importorskip("kubernetes.config.kube_config")
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", os.environ["KUBECONFIG"])  # Read on import.
    return cloud


def configured(name):
    environment = JobConfig.model_validate(yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())).environment
    return environment.import_path or environment.type.value, environment.kwargs


def leftovers_removed(cloud, tmp_path, sandbox):
    (tmp_path / "harbor" / OURS).mkdir(parents=True)
    asyncio.run(RUNNER.clean(tmp_path / "harbor", sandbox))
    return [path.rpartition("/")[2] for method, path, _ in cloud.requests if method == "DELETE"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "name", "sdk"), [("docker",) * 2 + ("json",), ("daytona",) * 3, ("kubernetes", "gke", "kubernetes")]
)
def test_a_config_is_a_harbor_job_whose_environment_takes_our_tasks(cloud, tmp_path, config, name, sdk):
    pytest.importorskip(sdk)

    chosen = RUNNER.choose_sandbox(*configured(config), [render(tmp_path)])

    assert (chosen.name, chosen.is_remote) == (name, name != "docker")
    assert cloud.requests == []


@pytest.mark.parametrize(("name", "expiry"), [("daytona", "ttl_minutes"), ("modal", "sandbox_timeout_secs")])
def test_with_no_options_a_remote_sandbox_takes_our_tasks_and_expires(cloud, tmp_path, name, expiry):
    pytest.importorskip(name)

    config = choice.configure(RUNNER.choose_sandbox(name, {}, [render(tmp_path)]))

    assert getattr(EnvironmentFactory.get_environment_class(config.type).parse_options(config.kwargs), expiry) > 0


def test_a_missing_key_is_refused_before_the_run(cloud, tmp_path, monkeypatch):
    monkeypatch.delenv("DAYTONA_API_KEY")

    with pytest.raises(hab.HabError, match="DAYTONA_API_KEY"):
        RUNNER.choose_sandbox("daytona", {}, [render(tmp_path)])


@pytest.mark.slow
def test_a_pod_is_sealed_and_expires_and_a_refusal_is_a_failure(cluster, tmp_path, monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda _: sleep(0))  # Harbor keeps trying to fetch the absent pod's logs.
    cluster.replies = {("POST", "/networkpolicies"): (409, {}), ("POST", "/pods"): (403, {"message": "over quota"})}

    execution = asyncio.run(RUNNER.execute(job(render(tmp_path), None, sandbox="gke", **configured("kubernetes")[1])))

    assert execution.failure.kind == "sandbox"
    assert "over quota" in execution.failure.message
    policy, pod = (body for method, _, body in cluster.requests if method == "POST")
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert "Egress" in policy["spec"]["policyTypes"]
    assert "egress" not in policy["spec"]
    assert pod["spec"]["activeDeadlineSeconds"] > 0
    assert pod["metadata"]["name"].startswith("hab-")


def test_only_the_runs_own_pods_are_removed(cluster, tmp_path):
    names = [f"{OURS}-env", f"{OURS}-verifier-trial", f"{THEIRS}-env", "database"]
    pods = {"items": [{"metadata": {"name": name}} for name in names]}
    cluster.replies = {("GET", "/pods"): (200, pods), ("DELETE", ""): (200, {})}

    assert leftovers_removed(cluster, tmp_path, hab.SandboxSettings("gke", {"namespace": "default"})) == names[:2]


def test_only_the_runs_own_daytona_sandboxes_are_removed(cloud, tmp_path, capsys):
    pytest.importorskip("daytona")

    def sandbox(name):
        return remote.daytona_sandbox(name, os.environ["DAYTONA_API_URL"])

    listing = {"items": [sandbox(OURS), sandbox(THEIRS)], "nextCursor": None}
    cloud.replies = {("GET", "/sandbox"): (200, listing), ("DELETE", ""): (200, sandbox(OURS))}

    assert leftovers_removed(cloud, tmp_path, hab.SandboxSettings("daytona")) == [OURS]
    assert "Could not" not in capsys.readouterr().err


def test_a_provider_error_during_cleanup_is_reported_and_not_raised(cluster, tmp_path, capsys):
    assert leftovers_removed(cluster, tmp_path, hab.SandboxSettings("gke", {"namespace": "default"})) == []
    assert "`hab resume` looks again" in capsys.readouterr().err


def test_leftovers_that_cannot_be_removed_are_listed(cloud, tmp_path, capsys):
    leftovers_removed(cloud, tmp_path, hab.SandboxSettings("e2b"))

    assert OURS in capsys.readouterr().err


def daytona_context(folder):
    from daytona import Image

    sources = [Path(each.source_path) for each in Image.from_dockerfile(folder / "Dockerfile")._context_list]
    return {
        path.name: path.read_bytes() for source in sources for path in (source, *source.glob("*")) if path.is_file()
    }


def modal_context(folder):
    from modal._image import _create_context_mount

    mount = _create_context_mount((folder / "Dockerfile").read_text().splitlines(), lambda _: False, folder)
    files = [file for entry in (mount.entries if mount else ()) for file in entry.get_files_to_upload()]
    return {local.name: local.read_bytes() for local, _ in files}


CONTEXTS = {"daytona": daytona_context, "modal": modal_context}


def as_released(task):
    """The task with the Dockerfile that the first release wrote."""
    lines = [
        "FROM python:3.12-slim-bookworm",
        "WORKDIR /workspace",
        "RUN mkdir -p /workspace/data /workspace/submission",
    ]
    (task.path / "environment" / "Dockerfile").write_text("\n".join([*lines, "ADD data.tar /workspace/data/\n"]))
    return task


@pytest.mark.parametrize("name", CONTEXTS)
def test_the_sdk_uploads_all_that_both_images_need(tmp_path, name):
    pytest.importorskip(name)
    task = render(tmp_path)

    assert set(CONTEXTS[name](task.path / "environment")) == {"data.tar"}
    assert {"test.sh", "verify.py", "gold.txt"} <= set(CONTEXTS[name](task.path / "tests"))


@pytest.mark.slow
def test_the_dockerfile_unpacks_what_it_copies(tmp_path):
    folder, root = render(tmp_path).path / "environment", tmp_path / "root"
    (root / "tmp").mkdir(parents=True)

    for line in (folder / "Dockerfile").read_text().splitlines()[2:]:
        command = line.replace(" /", f" {root}/").replace("COPY ", "cp ").removeprefix("RUN ")
        subprocess.run(command, shell=True, check=True, cwd=folder)

    files = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    assert files == {"workspace/data/note.txt", "workspace/data/trials/one.xml"}


@pytest.mark.parametrize("name", CONTEXTS)
def test_a_released_task_reaches_the_sdk_with_its_data_and_stays_as_it_was(cloud, tmp_path, monkeypatch, name):
    pytest.importorskip(name)
    task, uploaded = as_released(render(tmp_path)), {}
    before = task.sha256()

    async def start(environment, force_build):
        uploaded.update(CONTEXTS[name](environment.environment_dir))
        raise RuntimeError("no account")

    sandbox = RUNNER.choose_sandbox(name, {}, [task])
    monkeypatch.setattr(EnvironmentFactory.get_environment_class(choice.configure(sandbox).type), "start", start)
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda _: sleep(0))

    assert "no account" in asyncio.run(RUNNER.execute(job(task, None, sandbox=name))).failure.message
    assert uploaded == {"data.tar": (task.path / "environment" / "data.tar").read_bytes()}
    assert task.sha256() == before


@pytest.mark.slow
def test_a_released_task_still_runs_on_bubblewrap(tmp_path):
    async def agent(sandbox):
        assert (await sandbox.run("cat data/note.txt")).text == "a note"

    attempt(as_released(render(tmp_path)), agent)


@pytest.mark.parametrize("name", CONTEXTS)
def test_a_third_party_task_whose_files_the_sdk_would_leave_out_is_refused(cloud, tmp_path, name):
    pytest.importorskip(name)
    task = foreign(tmp_path, "FROM debian:12\nadd --chown=1 notes.tar /app/\n", files={"environment/notes.tar": ""})

    assert CONTEXTS[name](task.path / "environment") == {}
    with pytest.raises(hab.HabError, match="only the files that COPY names"):
        RUNNER.choose_sandbox(name, {}, [task])
    RUNNER.choose_sandbox(name, {}, [foreign(tmp_path, "FROM debian:12\nADD https://example.org/a.tar /app/\n")])


def environment_of(name, options, folder):
    return EnvironmentFactory.create_environment_from_config(
        choice.configure(hab.SandboxSettings(name, options)),
        environment_dir=render(folder).path / "environment",
        environment_name="riddle",
        session_id="riddle",
        trial_paths=TrialPaths(folder / "trial"),
        task_env_config=EnvironmentConfig(),
    )


@pytest.mark.slow
def test_commands_on_daytona_open_no_session_each(cloud, tmp_path):
    daytona = pytest.importorskip("daytona")
    environment = environment_of("daytona", {}, tmp_path / "remote")

    async def work(inner):
        toolbox = remote.DaytonaToolbox(inner)
        async with toolbox.serving() as url, daytona.AsyncDaytona(daytona.DaytonaConfig(api_url=url)) as client:
            environment._sandbox = await client.get("box")
            relay = await Relay.start(environment)
            for number in range(3):
                done = await relay.channel.run(f"echo {number}", env={}, timeout_sec=60, max_bytes=100)
                assert done.stdout == f"{number}\n"
            await relay.stop(tell_guest=True)
        assert toolbox.counts["new_session"] == 1

    attempt(render(tmp_path), lambda sandbox: sandbox.with_environment(work))


def test_each_run_in_a_process_has_its_own_daytona_client_and_closes_it(cloud, tmp_path, monkeypatch):
    pytest.importorskip("daytona")
    from harbor.environments.daytona.environment import DaytonaEnvironment

    task, clients, closed = render(tmp_path), [], []

    async def create(_, params, daytona):
        clients.append(daytona)
        close = daytona.close
        monkeypatch.setattr(daytona, "close", lambda: closed.append(daytona) or close())
        raise RuntimeError("no account")

    async def run():
        made = job(task, None, sandbox="daytona")
        await RUNNER.execute(made)
        await RUNNER.clean(made.folder, made.sandbox)

    monkeypatch.setattr(DaytonaEnvironment, "_create_sandbox", create)
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda _: sleep(0))
    asyncio.run(run())
    asyncio.run(run())

    assert len(set(clients)) == 2
    assert closed == clients


@pytest.mark.slow
def test_a_toolkit_is_packed_once_for_all_remote_sandboxes(tmp_path, monkeypatch):
    def install(folder, _):
        programs(folder / "bin", greet="echo hello")

    async def agent(sandbox):
        await sandbox.with_environment(lambda environment: upload_toolkit(environment, toolkit, "x86_64"))
        assert (await sandbox.run("/opt/hab/greeter/bin/greet; ls /tmp | grep gz")).text == "hello\n"

    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    toolkit, task = hab.Toolkit("greeter", "1", install), render(tmp_path)
    attempt(task, agent)
    [archive] = (tmp_path / "home").rglob("*.tar.gz")
    made_at = archive.stat().st_mtime_ns
    attempt(task, agent)
    assert archive.stat().st_mtime_ns == made_at
    archive.write_bytes(archive.read_bytes()[:50])
    with pytest.raises(hab.Fault, match="Cannot unpack greeter"):
        attempt(task, agent)
    attempt(task, agent)


@pytest.mark.parametrize("name", ["daytona", "modal"])
def test_services_that_reach_outside_the_uploaded_folder_are_refused(cloud, tmp_path, name):
    pytest.importorskip(name)
    task = hab.Task.load(microsoft_task(tmp_path))

    with pytest.raises(hab.HabError, match="only environment/ is uploaded"):
        RUNNER.choose_sandbox(name, {}, [task])


def in_a_pod(tmp_path, work, **scripts):
    from kubernetes import client

    path = programs(tmp_path / "pod", su='exec sh -c "$5"', **scripts)
    environment = environment_of("gke", configured("kubernetes")[1], tmp_path)

    async def run():
        async with remote.pod(f"{path}:/usr/bin:/bin") as url:
            environment._core_api = client.CoreV1Api(client.ApiClient(client.Configuration(url)))
            # On another loop, since Harbor's own uploads would block this one.
            return await asyncio.to_thread(asyncio.run, work(environment))

    return asyncio.run(run())


@pytest.mark.slow
def test_a_large_file_reaches_a_slow_pod_whole(cluster, tmp_path):
    (tmp_path / "large").write_bytes(data := random.Random(0).randbytes(1 << 20) * 33)

    in_a_pod(
        tmp_path,
        lambda pod: pod.upload_file(tmp_path / "large", f"{tmp_path}/in pod/copy"),
        tar='sleep 1.2; PATH=/usr/bin:/bin exec tar "$@"',
    )

    assert (tmp_path / "in pod" / "copy").read_bytes() == data


@pytest.mark.slow
def test_a_binary_artifact_comes_from_a_pod_unchanged(cluster, tmp_path):
    (tmp_path / "in pod").mkdir()
    (tmp_path / "in pod" / "scan.png").write_bytes(data := random.Random(0).randbytes(100_000))

    async def work(pod):
        await pod.download_file(f"{tmp_path}/in pod/scan.png", tmp_path / "one" / "scan.png")
        await pod.download_dir(f"{tmp_path}/in pod", tmp_path / "all")
        with pytest.raises(RuntimeError, match="absent"):
            await pod.download_file(f"{tmp_path}/absent", tmp_path / "one" / "absent")

    in_a_pod(tmp_path, work)
    assert [(tmp_path / name / "scan.png").read_bytes() for name in ("one", "all")] == [data, data]


@pytest.mark.slow
def test_an_upload_that_a_pod_cannot_unpack_is_an_error(cluster, tmp_path):
    folder = programs(tmp_path / "toolkit", tool="")
    full = "cat >/dev/null; echo 'No space left on device' >&2; exit 2"

    with pytest.raises(RuntimeError, match="No space left"):
        in_a_pod(tmp_path, lambda pod: pod.upload_dir(folder, f"{tmp_path}/copy"), tar=full)


@pytest.mark.slow
def test_commands_at_once_in_a_pod_leave_its_client_working(cluster, tmp_path):
    async def work(pod):
        done = await asyncio.gather(*(pod.exec(f"echo {number}") for number in range(8)))
        assert [each.stdout for each in done] == [f"{number}\n" for number in range(8)]
        assert pod._api.read_namespaced_pod(pod.pod_name, pod.namespace).status.phase == "Running"

    in_a_pod(tmp_path, work)
