"""An agent's npm packages as a toolkit. npm is shown only the dependencies and the lock file, and no script."""

import json
import os
import re
import shutil
from pathlib import Path

import hab
from hab.files import dump_json, read_text
from hab.terminal import warn
from hab_toolkits.packages import fingerprint, install_node_project

_NAME = "agent-npm"
PACKAGES = f"/opt/hab/{_NAME}"
_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_LOCKS = ("package-lock.json", "npm-shrinkwrap.json", "yarn.lock")
_LOCAL = re.compile(r"(?:file:|link:|(?=\.{0,2}/))(.*)")


class NodeProject:
    """`manifests` has the package.json of the folder and of each local package, by their folders in it."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._files = {Path(name): (root / name).read_bytes() for name in _LOCKS if (root / name).is_file()}
        self.manifests: dict[Path, hab.Json] = {}
        if (root / "package.json").is_file():
            self._read(Path())

    @property
    def has_packages(self) -> bool:
        return len(self.manifests) > 1 or any(
            each.get(key) for each in self.manifests.values() for key in _DEPENDENCIES
        )

    def warn_of_unread_lock(self) -> None:
        for name in ("pnpm-lock.yaml", "bun.lock", "bun.lockb"):
            if (self._root / name).exists() and not self._files:
                warn(f"npm cannot read {name}. To pin versions, run `npm install --package-lock-only` in the folder.")

    def toolkit(self, code: str) -> hab.Toolkit:
        """`code` is the agent's folder in the sandbox."""
        files = self._files | {name / "package.json": dump_json(each) for name, each in self.manifests.items()}

        def install(folder: Path, machine: str) -> None:
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
            install_node_project(folder, machine)
            # A local package is a link to its manifest here, and must lead to its code.
            for link in [path for pattern in ("*", "@*/*") for path in folder.glob(f"**/node_modules/{pattern}")]:
                local = Path(os.path.relpath(link.resolve(), folder.resolve()))
                if link.is_symlink() and local in self.manifests:
                    link.unlink()
                    link.symlink_to(f"{code}/{local}")
            if (folder / "node_modules/.bin").is_dir():
                shutil.rmtree(folder / "bin", ignore_errors=True)
                (folder / "bin").symlink_to("node_modules/.bin")

        version = fingerprint(sorted((str(name), data) for name, data in files.items()), code)
        return hab.Toolkit(_NAME, version, install)

    def _read(self, folder: Path) -> None:
        name = folder / "package.json"
        try:
            whole = json.loads(read_text(self._root / name, max_bytes=16 << 20))
            # A local package may be wanted by its version. The agent's own version would only spoil the cache.
            kept = ("name", *(["version"] if folder.parts else []), "workspaces", "overrides", *_DEPENDENCIES)
            self.manifests[folder] = {key: whole[key] for key in kept if key in whole}
            specs = [spec for key in _DEPENDENCIES for spec in (whole.get(key) or {}).values()]
            local = [self._root / folder / found[1] for spec in specs if (found := _LOCAL.fullmatch(spec))]
            members = whole.get("workspaces") or ()
            for pattern in members["packages"] if isinstance(members, dict) else members:
                local += [each.parent for each in (self._root / folder).glob(f"{pattern}/package.json")]
        except (ValueError, TypeError, AttributeError, KeyError, NotImplementedError) as error:
            raise hab.HabError(f"{name} is not a valid package.json: {error}.", "Fix it.") from error
        for path in (each.resolve() for each in local):
            if not path.is_relative_to(self._root) or not path.exists():
                raise hab.HabError(
                    f"{name} needs {path.name}, which is missing, ignored or outside the agent's folder.",
                    "Move it into the folder, or give a folder that holds both.",
                )
            if path.is_file():
                self._files[path.relative_to(self._root)] = path.read_bytes()
            elif path.relative_to(self._root) not in self.manifests:
                self._read(path.relative_to(self._root))
