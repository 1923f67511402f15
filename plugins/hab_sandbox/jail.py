"""The bubblewrap command line: which of the host's files a sandbox sees, and which user it runs as."""

import functools
import importlib.metadata
import importlib.util
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from attrs import field, frozen

from hab.files import home
from hab_sandbox import guest

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#: Excludes /usr/local and /usr/src, where people keep their own files.
_TOOLS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs")
_PYTHON_PREFIX = Path("/usr/local")
_GUEST_PARENT = "/run/hab"
_CAP_SYS_ADMIN = 21
_SHARED_MEMORY_BYTES = 64 << 20


@frozen
class Limits:
    """What one sandbox may use. `cpus` is its share of a busy machine; on an idle one it may use every core."""

    memory_mb: int
    disk_mb: int
    threads: int
    cpus: float = 1


@frozen(kw_only=True)
class Layout:
    """What a sandbox contains.

    `mounts` are read-only: cached folders, or archives that the host unpacks first. `hidden` are folders of the host
    that must not be visible even if they lie among its tools.
    """

    limits: Limits
    workdir: str = "/"
    folders: tuple[str, ...] = ()
    mounts: Mapping[str, Path] = field(factory=dict)
    hidden: tuple[Path, ...] = ()


def is_writable(path: str) -> bool:
    """Whether a path in the sandbox is outside every read-only view of the host."""
    views = [*_system_views().values(), *(f"/{name}" for name in (*_TOOLS, "proc", "dev"))]
    return not any(PurePosixPath(path).is_relative_to(view) for view in views)


def command(layout: Layout) -> list[str]:
    """The command that starts the guest, which takes its channel on standard input. Every mount must be a folder.

    Run it in a new session, so that it cannot reach the terminal.
    """
    limits = layout.limits
    # A separate user gives each sandbox its own process count. For a non-root host, the user namespace does that.
    user = (1 << 30) + secrets.randbelow(1 << 29) if _is_full_root() else 1000
    arguments = [shutil.which("bwrap") or "bwrap", "--die-with-parent", "--as-pid-1"]
    arguments += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    arguments += ["--hostname", "sandbox", "--cap-drop", "ALL"]
    if _is_full_root():  # The guest uses these to switch to that user, which drops them.
        arguments += ["--cap-add", "CAP_CHOWN", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETUID"]
    else:
        arguments += ["--unshare-user", "--uid", str(user), "--gid", str(user), *_if_supported("--disable-userns")]

    # Everything writable is in memory, so it is bounded and cannot outlive the sandbox.
    arguments += [
        *_if_supported("--size", str(limits.disk_mb << 20)),
        "--tmpfs",
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]
    arguments += [*_if_supported("--size", str(_SHARED_MEMORY_BYTES)), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
    views = {target: source for source, target in _system_views().items()}
    views |= {f"{_GUEST_PARENT}/guest": Path(guest.__file__).parent, **layout.mounts}
    links = _links()
    # Made first, because bubblewrap would make missing parents readable by their owner alone.
    parents = {str(parent) for path in (*views, *links) for parent in PurePosixPath(path).parents[:-1]}
    for folder in sorted({"/tmp", "/var/tmp", "/root", "/opt", "/etc", layout.workdir, *layout.folders, *parents}):
        arguments += ["--dir", folder]
    for target, source in views.items():
        arguments += ["--ro-bind", str(source), target]
    for link, target in links.items():
        arguments += ["--symlink", target, link]
    for target in _masks(layout.hidden):
        arguments += ["--tmpfs", target, "--remount-ro", target]

    start = f"import sys; sys.path.append({_GUEST_PARENT!r}); from guest.init import main; "
    start += f"main({user}, {limits.memory_mb << 20}, {limits.threads}, {limits.cpus})"
    return [*arguments, "--chdir", layout.workdir, f"{_PYTHON_PREFIX}/bin/python3", "-I", "-S", "-c", start]


@functools.cache
def _system_views() -> dict[Path, str]:
    """The host's tools, and this interpreter at a Python image's path, since the host's /usr may have no Python."""
    paths = [*(Path(root, name) for root in ("/usr", "/") for name in _TOOLS), *map(Path, _SETTINGS)]
    views = {path: str(path) for path in paths if path.exists() and not (path.is_symlink() and path.name in _TOOLS)}
    if _prefix() != Path("/usr"):
        views[_interpreter()] = f"{_PYTHON_PREFIX}/bin/python3"
        views |= {_prefix() / name: f"{_PYTHON_PREFIX}/{name}" for name in {"lib", sys.platlibdir}}
    return {source: target for source, target in views.items() if source.exists()}


@functools.cache
def _links() -> dict[str, str]:
    paths = (Path(root, name) for root in ("/usr", "/") for name in _TOOLS)
    links = {str(path): str(path.readlink()) for path in paths if path.is_symlink()}
    links[f"{_PYTHON_PREFIX}/bin/python"] = "python3"
    if _prefix() == Path("/usr"):
        links[f"{_PYTHON_PREFIX}/bin/python3"] = str(_interpreter())
    elif is_writable(libraries := f"{_prefix()}/lib"):  # An interpreter may look for libpython where it was built.
        links[libraries] = f"{_PYTHON_PREFIX}/lib"
    return links


def _prefix() -> Path:
    return Path(sys.base_prefix).resolve()


def _interpreter() -> Path:
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def _masks(hidden: Iterable[Path]) -> Iterator[str]:
    """The paths to cover because they may hold gold answers: installed packages, the cache, tasks and runs."""
    folders = {*_installed_packages(), *(path.resolve() for path in (home(), *hidden))}
    masks = sorted(
        PurePosixPath(target, folder.relative_to(source))
        for source, target in _system_views().items()
        for folder in folders
        if str(folder).startswith(f"{source}/") and folder.is_dir()
    )
    return (str(mask) for mask in masks if not any(parent in masks for parent in mask.parents))


@functools.cache
def _installed_packages() -> set[Path]:
    found = [path for view in _system_views() if view.name.startswith("lib") for path in view.glob("py*/*-packages")]
    found += _hab_folders()
    if sys.prefix != sys.base_prefix:
        found.append(Path(sys.prefix))
    return {path.resolve() for path in found}


def _hab_folders() -> Iterator[Path]:
    """Where `hab` and its plugins are, and for an editable install the whole checkout."""
    plugins = (point.module.partition(".")[0] for point in importlib.metadata.entry_points(group="hab"))
    for spec in map(importlib.util.find_spec, {"hab", *plugins}):
        if spec and spec.origin:
            folder = Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
            yield folder.parent if (folder.parent / "pyproject.toml").exists() else folder


@functools.cache
def _is_full_root() -> bool:
    """Whether root can create namespaces and switch users, which in a container it often cannot."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    has_all_users = Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
    return os.geteuid() == 0 and has_all_users and bool(int(status["CapEff"], 16) >> _CAP_SYS_ADMIN & 1)


def _if_supported(option: str, *values: str) -> list[str]:
    return [option, *values] if f"{option} " in _help(shutil.which("bwrap") or "bwrap") else []


@functools.cache
def _help(program: str) -> str:
    return subprocess.run([program, "--help"], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
