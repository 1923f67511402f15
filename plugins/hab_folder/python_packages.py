"""An agent's Python packages as a toolkit, and the files of the virtual environment that uses them."""

import hashlib
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import hab
from hab_folder.requirements import Requirements
from hab_toolkits.packages import fingerprint, install_requirements, is_python_script

_NAME = "agent-python"
PACKAGES = f"/opt/hab/{_NAME}"
VENV = "/tmp/hab-agent/venv"
_SCRIPT = f"""\
#!{VENV}/bin/python
import importlib, operator, sys
sys.exit(operator.attrgetter({{function!r}})(importlib.import_module({{module!r}}))())
"""


def python_toolkit(needs: Requirements, python: str = sysconfig.get_python_version()) -> hab.Toolkit:
    """Its version depends on the requirements alone, so an edit to the agent's code installs nothing."""
    lines, constraints = list(dict.fromkeys(needs.lines)), sorted(set(needs.constraints))
    wheels = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in needs.wheels}

    def install(folder: Path, machine: str) -> None:
        with tempfile.TemporaryDirectory(prefix="hab-agent-") as name:
            scratch = Path(name)
            for wheel in needs.wheels:
                shutil.copyfile(wheel, scratch / wheel.name)
            (scratch / "constraints.txt").write_text("\n".join(constraints), "utf-8")
            options = ["-c constraints.txt"] * bool(constraints) + ["--find-links ."] * bool(wheels)
            (scratch / "requirements.txt").write_text("\n".join([*options, *lines]), "utf-8")
            install_requirements(folder, machine, scratch / "requirements.txt", python)
        for script in folder.glob("bin/*"):
            if script.is_file() and is_python_script(script):
                text = script.read_bytes().replace(os.fsencode(sys.executable), f"{VENV}/bin/python".encode(), 1)
                script.write_bytes(text)

    version = fingerprint(sorted(lines), constraints, wheels, python)
    return hab.Toolkit(_NAME, version, install, for_python=lambda other: python_toolkit(needs, other))


def project_files(needs: Requirements, code: str) -> dict[str, str]:
    """What an editable install of each project would add to the environment, by path in it. `code` is the folder."""
    paths = [os.path.normpath(f"{code}/{path}") for project in needs.projects.values() for path in project.paths]
    files = {"projects/paths.pth": "".join(f"{path}\n" for path in paths)}
    for project in (each for each in needs.projects.values() if each.name):
        about = f"Metadata-Version: 2.1\nName: {project.name}\nVersion: {project.version}\n"
        files[f"projects/{re.sub(r'\W', '_', project.name)}-0.dist-info/METADATA"] = about
        for name, call in project.scripts.items():
            module, _, function = call.partition("[")[0].replace(" ", "").partition(":")
            files[f"bin/{Path(name).name}"] = _SCRIPT.format(module=module, function=function)
    return files
