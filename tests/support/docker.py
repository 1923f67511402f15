"""A Docker daemon for the tests alone, in a scratch folder and in namespaces with no route out. It needs root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from hab_harbor.renderer import BASE_IMAGE

ENGINE = os.environ.get("HAB_TEST_ENGINE", "")
#: The client is set up as behind a hospital's proxy. Nothing listens there in a container.
PROXY_PASSWORD = "proxy-password-7"
_PROXIES = {"default": {"httpProxy": f"http://user:{PROXY_PASSWORD}@127.0.0.1:9"}}
_LIBRARIES = "libsqlite3-0,libssl3,libffi8,libreadline8,libbz2-1.0,liblzma5,libexpat1,libncursesw6"


@contextmanager
def own_daemon():
    """Point DOCKER_HOST at a new daemon that has the base image. Yields the folder where it stores everything."""
    if os.geteuid() or not all(map(shutil.which, ("docker", "dockerd", "debootstrap"))):
        pytest.fail("HAB_TEST_ENGINE=docker needs root, and docker, dockerd and debootstrap on the PATH")
    # Not under pytest's folder, since a socket's path is limited to about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="hab-docker-") as scratch, pytest.MonkeyPatch.context() as patch:
        folder, address = Path(scratch), f"unix://{scratch}/docker.sock"
        (folder / "cli-plugins").mkdir()
        for plugin in filter(None, map(shutil.which, ("docker-compose", "docker-buildx"))):
            (folder / "cli-plugins" / Path(plugin).name).symlink_to(plugin)
        (folder / "config.json").write_text(json.dumps({"proxies": _PROXIES}))
        (folder / "daemon.json").write_text("{}")
        patch.delenv("DOCKER_CONTEXT", raising=False)
        patch.setenv("DOCKER_HOST", address)
        patch.setenv("DOCKER_CONFIG", scratch)
        # The shell is process 1, so it reaps orphans, and its end is the end of every container.
        start = 'mount -t tmpfs tmpfs /run && { dockerd "$@" & read _; kill $!; wait; }'
        options = ["--host", address, "--data-root", folder / "data", "--config-file", folder / "daemon.json"]
        isolated = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = [*isolated, "bash", "-c", start, "-", *options, "--iptables=false"]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log),
        ):
            deadline = time.monotonic() + 60
            while subprocess.run(["docker", "version"], capture_output=True).returncode:
                assert time.monotonic() < deadline, (folder / "log").read_text()[-2000:]
                time.sleep(0.2)
            subprocess.run(["docker", "import", "-c", "ENV LANG=C.UTF-8", _base_image(), BASE_IMAGE], check=True)
            yield folder / "data"


def _base_image():
    """A stand-in for the official image, which the daemon cannot pull: Debian 12, with this Python in /usr/local."""
    archive = Path(os.environ["HAB_HOME"], "test-image.tar")
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            root, python = Path(scratch, "root"), f"python3.{sys.version_info.minor}"
            subprocess.run(
                ["debootstrap", "--variant=minbase", f"--include={_LIBRARIES}", "bookworm", root], check=True
            )
            unneeded = shutil.ignore_patterns("site-packages", "test", "*.a")
            shutil.copytree(Path(sys.base_prefix, "lib"), root / "usr/local/lib", ignore=unneeded, dirs_exist_ok=True)
            shutil.copy(Path(sys.base_prefix, "bin", python), root / "usr/local/bin")
            for name in ("python", "python3"):
                (root / "usr/local/bin" / name).symlink_to(python)
            subprocess.run(["chroot", root, "/sbin/ldconfig"], check=True)
            shutil.move(shutil.make_archive(f"{scratch}/image", "tar", root), archive)
    return archive
