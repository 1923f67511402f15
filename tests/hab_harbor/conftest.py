import subprocess

import pytest

from hab_harbor.renderer import BASE_IMAGE
from support.docker import ENGINE, own_daemon


@pytest.fixture(scope="module")
def engine_storage():
    """Makes the container engine ready, and gives the folder where it stores images and containers."""
    if ENGINE == "docker":
        with own_daemon() as folder:
            yield folder
        return
    if subprocess.run(["podman", "image", "exists", BASE_IMAGE]).returncode:
        pytest.skip(f"run `podman pull {BASE_IMAGE}` first")
    yield subprocess.check_output(["podman", "info", "--format", "{{.Store.GraphRoot}}"], text=True).strip()
