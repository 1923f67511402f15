"""Runs in the sandbox, on its Python 3.8 or later, before and after the agent. It imports little, to start quickly."""

import os
import site
import sys

_HOME = os.path.dirname(os.path.abspath(__file__))
_CODE, _VENV = os.environ["AGENT_DIR"], f"{_HOME}/venv"


def make_venv(packages: str) -> None:
    """An interpreter that finds the agent's packages first and then the task's, whatever its environment holds."""
    own = f"{_VENV}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    os.makedirs(own)
    python = os.path.realpath(sys.executable)
    for name in ("python", "python3", os.path.basename(os.path.dirname(own))):
        os.symlink(python, f"{_VENV}/bin/{name}")
    with open(f"{_VENV}/pyvenv.cfg", "w") as file:
        file.write(f"home = {os.path.dirname(python)}\ninclude-system-site-packages = false\n")
    with open(f"{_VENV}/path", "w") as file:
        file.write(f"{_VENV}/bin:{os.environ['PATH']}")
    folders = [packages, f"{_VENV}/projects", *site.getsitepackages(), site.getusersitepackages()]
    tasks = os.environ.get("PYTHONPATH", "").split(":")
    with open(f"{own}/agent.pth", "w") as file:
        # The task's own PYTHONPATH goes last.
        file.write(f"import site, sys; [*map(site.addsitedir, {folders!a})]; sys.path.sort(key={tasks!a}.__contains__)")


def link() -> None:
    """Show the agent's files in the task's folder, and print the names that the task has already."""
    for name in sorted(os.listdir(_CODE)):
        source = f"{_CODE}/{name}"
        # An answer that is reached through a link is not accepted.
        is_answer = f"{os.environ.get('HAB_ANSWER_PATH')}/".startswith(f"{os.path.abspath(name)}/")
        if is_answer or os.path.lexists(name) or not os.access(".", os.W_OK):
            if os.path.isfile(source) or os.listdir(source):
                print(name)
        else:
            os.symlink(source, name)


def paths() -> "set[str]":
    """The agent's files, its environment's, and the links to them."""
    inside = (f"{at}/{name}" for top in (_CODE, _VENV) for at, *kinds in os.walk(top) for e in kinds for name in e)
    return {*inside, *filter(os.path.islink, os.listdir())}


def unlink() -> None:
    """Remove the links that nothing was written through, which a task's verifier should not find."""
    unpacked = os.stat(__file__).st_mtime
    for name in os.listdir():
        if os.path.islink(name) and os.readlink(name) == (source := f"{_CODE}/{name}"):
            walk = () if os.path.islink(source) else os.walk(source)
            files = [f"{at}/{each}" for at, _, names in walk if "__pycache__" not in at for each in names]
            if not os.path.exists(source) or all(
                os.lstat(path).st_mtime == unpacked for path in (files if os.path.isdir(source) else [source])
            ):
                os.unlink(name)


if __name__ == "__main__":
    if sys.argv[1] == "before":
        make_venv(sys.argv[2])
        link()
        with open(f"{_HOME}/paths", "w") as listing:
            listing.write("\0".join(paths()))
    elif sys.argv[1] == "is-whole":
        with open(f"{_HOME}/paths") as listing:
            sys.exit(not paths().issuperset(listing.read().split("\0")))
    else:
        unlink()
