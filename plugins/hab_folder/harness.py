"""Running a user's own program from a copy of its folder."""

import functools
import io
import re
import shlex
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, override

import hab
from hab.terminal import listed, warn_once
from hab_folder import children, node_packages, python_packages
from hab_folder.copying import copy_folder
from hab_folder.node_packages import NodeProject
from hab_folder.python_packages import VENV, project_files, python_toolkit
from hab_folder.requirements import Requirements
from hab_toolkits import CommandHarness
from hab_toolkits.failures import WATCH_PYTHON
from hab_toolkits.packages import NODE

#: Checkpoints leave out the first folder, and have what the agent changes in the second.
_HOME, _CODE = "/tmp/hab-agent", "/tmp/agent-dir"
_GUEST = f"AGENT_DIR={_CODE} python3 -I {_HOME}/guest.py"
_USES_NODE = re.compile(r"\b(node|npm|npx)\b")
#: The command's words, and the quoted texts that are not searched for words.
_WORD = re.compile(r"""'[^']*'|"[^"]*"|[^\s'";&|()<>]+""")
_SCRIPT = re.compile(r".*\.(py|[cm]?[jt]s|sh)")
#: Every file has this time, so that a replay sees the same listing.
_MODIFIED_AT = 1_700_000_000


class FolderAgent(CommandHarness):
    """Your own program, from its folder. `--agent-dir` and `--command` choose this harness."""

    name = "folder"
    version = "1"
    exceptions_are_bugs = True
    missing_package_fix = (
        "List it in requirements.txt, pyproject.toml or package.json. Ignored files are not copied: see .habignore."
    )

    def __init__(
        self,
        agent_dir: Annotated[Path | None, "The folder with the agent's code and its list of packages."] = None,
        command: Annotated[str, "The bash command that starts the agent."] = "",
    ) -> None:
        if agent_dir is None or not command.strip():
            fix = "Give both, as in: --agent-dir my-agent --command 'python agent.py'."
            raise hab.HabError(f"The agent has no {'command' if agent_dir else 'folder'}.", fix)
        self._folder = agent_dir.expanduser().resolve()
        if not self._folder.is_dir():
            raise hab.HabError(f"{agent_dir} is not a folder.", "Give --agent-dir the folder with the agent's code.")
        # After a `cd`, a relative path may mean any folder.
        anchored = command if "cd" in _WORD.findall(command) else _WORD.sub(self._anchored, command)
        variables = f"AGENT_DIR={_CODE} PATH={VENV}/bin:$PATH NODE_OPTIONS+=' --require={children.NODE_HOOK}'"
        self.command = f"export {variables}\n{anchored}"
        self._uses_node = bool(_USES_NODE.search(command)) or (self._folder / "package.json").is_file()

    def _anchored(self, word: re.Match[str]) -> str:
        """A script is started in the agent's folder, so it finds what is beside it even if the task has those names."""
        name = word[0].strip("\"'")
        is_own = _SCRIPT.fullmatch(name) and len(name) < 200 and name[0] != "/" and (self._folder / name).is_file()
        return shlex.quote(f"{_CODE}/{Path(name)}") if is_own else word[0]

    @classmethod
    @override
    def keep_file(cls, option: str, value: str, folder: Path) -> Path | None:
        if option != "agent_dir":
            return None
        source = Path(value).expanduser().resolve()
        try:
            copy_folder(source, copy := folder / source.name)
        except OSError as error:
            fix = "Make it readable, or list it in .habignore."
            raise hab.HabError(f"Cannot copy {error.filename}: {error.strerror}.", fix) from error
        Requirements(copy)  # A mistake in these files is reported before the run is made.
        NodeProject(copy).warn_of_unread_lock()
        return copy

    @override
    def toolkits(self) -> list[hab.Toolkit]:
        return [*_toolkits(self._folder), *([NODE] if self._uses_node else [])]

    @override
    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        await sandbox.put(f"{_HOME}/files.tar", _archive(self._folder))
        ready = await sandbox.run(
            f"tar -xf {_HOME}/files.tar -C /tmp --no-same-owner && rm {_HOME}/files.tar && "
            f"{_GUEST} before {python_packages.PACKAGES}"
        )
        if ready.exit_code:
            raise hab.Fault(hab.Ending.SANDBOX, f"Cannot put the agent's folder in the sandbox: {ready.text[-500:]}")
        if taken := ready.text.splitlines():
            warn_once(
                f"The task's folder has {listed(taken)} too, so a relative path leads to the task's. "
                "The agent's own is beside its script, in $AGENT_DIR."
            )
        if mark_start := getattr(sandbox, "mark_start", None):  # Only a sandbox that gives checkpoints has it.
            await mark_start([f"{_CODE}/(.*/)?__pycache__"])
        # The verifier of a task with an answer file reads nothing else.
        tidy = f'[ -n "$HAB_ANSWER_PATH" ] || {_GUEST} after'
        try:
            await super().run(instruction, sandbox, model, recorder)
        except hab.Stop:
            await sandbox.run(tidy)
            raise
        await sandbox.run(tidy)

    @override
    async def _always_lacked(self, names: Sequence[str], sandbox: hab.Sandbox) -> bool:
        own = [self.command.encode(), *(path.read_bytes() for path in self._folder.rglob("*") if path.is_file())]
        words = (re.compile(rb"(?<![\w.-])%b(?![\w-])" % re.escape(name.encode())) for name in names)
        is_named = all(any(map(word.search, own)) for word in words)
        # A model's command may have deleted it.
        return is_named and not (await sandbox.run(f"{_GUEST} is-whole")).exit_code


# The path of a run's copy has its hash, so what is cached by path cannot be out of date.
@functools.lru_cache(maxsize=64)
def _needs(folder: Path) -> tuple[Requirements, NodeProject]:
    return Requirements(folder), NodeProject(folder)


@functools.lru_cache(maxsize=64)
def _toolkits(folder: Path) -> list[hab.Toolkit]:
    python, node = _needs(folder)
    return [
        *([python_toolkit(python)] if python.has_packages else []),
        *([node.toolkit(_CODE)] if node.has_packages else []),
    ]


@functools.lru_cache(maxsize=4)
def _archive(folder: Path) -> bytes:
    """The agent's code, its virtual environment's files, and the script that completes them in the sandbox."""
    python, node = _needs(folder)
    watching = {f"projects/{name}": text for name, text in WATCH_PYTHON.items()}
    environment = project_files(python, _CODE) | watching | children.FILES
    written = {f"{VENV}/{name}": text for name, text in environment.items()}
    written[f"{_HOME}/guest.py"] = Path(__file__).with_name("guest.py").read_text("utf-8")
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:

            def add(name: str, data: bytes = b"", kind: bytes = tarfile.REGTYPE, link: str = "") -> None:
                entry = tarfile.TarInfo(name.removeprefix("/tmp/"))
                entry.type, entry.linkname, entry.size, entry.mtime = kind, link, len(data), _MODIFIED_AT
                # A file's mode is not part of the copy's hash, and is lost when a run is zipped.
                entry.mode = 0o755 if kind == tarfile.DIRTYPE or data.startswith((b"#!", b"\x7fELF")) else 0o644
                archive.addfile(entry, io.BytesIO(data))

            add(_CODE, kind=tarfile.DIRTYPE)
            for name, text in written.items():
                add(name, text.encode())
            for path in sorted(folder.rglob("*")):
                name = f"{_CODE}/{path.relative_to(folder)}"
                add(name, kind=tarfile.DIRTYPE) if path.is_dir() else add(name, path.read_bytes())
            for package in node.manifests if node.has_packages else ():
                modules = package / "node_modules"
                add(f"{_CODE}/{modules}", kind=tarfile.SYMTYPE, link=f"{node_packages.PACKAGES}/{modules}")
        return buffer.getvalue()
