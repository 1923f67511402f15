"""Loading plugins, built-in or not, so that a broken one fails alone."""

import functools
import importlib.metadata
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import pluggy
from attrs import define, field

from hab import hookspecs
from hab.agents import Harness
from hab.api import RunOptions
from hab.conversation import Json
from hab.corpus import Auditor, Source
from hab.detectors import Detector
from hab.errors import HabError, unknown
from hab.options import accepts, configure
from hab.privacy import is_restricted_path
from hab.record.ledger import Run
from hab.running import Check, Runner, Sink
from hab.slips import Slip
from hab.suites import Suite
from hab.tasks import Renderer

_OURS = "healthagentbench"
#: Each hook that gives named things: what one is called, and what it must subclass.
KINDS: Mapping[str, tuple[str, type]] = {
    "hab_commands": ("command", click.Command),
    "hab_suites": ("suite", Suite),
    "hab_sources": ("source", Source),
    "hab_harnesses": ("harness", Harness),
    "hab_auditors": ("auditor", Auditor),
    "hab_detectors": ("detector", Detector),
    "hab_renderers": ("renderer", Renderer),
    "hab_runners": ("runner", Runner),
    "hab_sinks": ("sink", Sink),
    "hab_slips": ("slip", Slip),
}


@define
class Plugin:
    """An entry point, what it has been found to give, and what went wrong with it."""

    name: str
    distribution: str
    version: str
    hooks: dict[str, Any] = field(factory=dict)
    gives: list[str] = field(factory=list)
    failures: list[str] = field(factory=list)


class Registry:
    """Everything that the installed plugins give. A hook is called when its things are first asked for."""

    def __init__(self) -> None:
        manager = pluggy.PluginManager("hab")
        manager.add_hookspecs(hookspecs)
        found = [
            (Plugin(point.name, point.dist.name, point.dist.version), point)
            for point in importlib.metadata.entry_points(group="hab")
            if point.dist
        ]
        # The first claim on a name holds, so installing a package cannot change what a built-in name means.
        found.sort(key=lambda pair: (pair[0].distribution != _OURS, pair[0].distribution, pair[0].name))
        self._plugins = [plugin for plugin, _ in found]
        self._lock = threading.RLock()
        self._named: dict[str, dict[str, Any]] = {}
        for plugin, point in found:
            try:
                module = point.load()
                manager.register(module, f"{plugin.distribution}:{plugin.name}")
            except (Exception, SystemExit) as error:
                plugin.failures.append(f"cannot be loaded: {error!r}")
                continue
            for caller in manager.get_hookcallers(module) or ():
                if caller.has_spec():
                    plugin.hooks[caller.name] = next(i for i in caller.get_hookimpls() if i.plugin is module)
                else:
                    plugin.failures.append(unknown("hook", caller.name, filter(_is_hook, dir(hookspecs))).args[0])

    def harness(self, name: str, options: Json | None = None) -> Harness:
        """A new instance of a harness, with its options."""
        _, colon, member = name.partition(":")
        return configure(self.harness_class(name), options or {}, *([member] if colon else []), owner=name)

    def harness_class(self, name: str) -> type[Harness]:
        found: type[Harness] = self._find("hab_harnesses", "".join(name.partition(":")[:2]))
        return found

    def harness_takes(self, name: str, option: str) -> bool:
        return accepts(self.harness_class(name), option)

    def auditor(self, name: str, options: Json | None = None) -> Auditor:
        """A new instance of an auditor, with its options."""
        auditor: Auditor = configure(self._find("hab_auditors", name), options or {}, owner=name)
        return auditor

    def detector(self, name: str, options: Json | None = None) -> Detector:
        """A new instance of a detector, with its options."""
        detector: Detector = configure(self._find("hab_detectors", name), options or {}, owner=name)
        return detector

    def source(self, name: str) -> Source:
        """A source by its name, or else the one that reads the folder at that path."""
        folder = Path(name).expanduser()
        is_folder = name not in self._all("hab_sources") and folder.is_dir()
        opened = self._first("hab_source_at", folder=folder) if is_folder else None
        if opened and is_restricted_path(folder) and not opened.restricted:
            object.__setattr__(opened, "restricted", True)  # Whichever plugin read it, and its class may be frozen.
        hint = "A folder works too, if it exists. A [ctgov] table in its source.toml fetches from ClinicalTrials.gov."
        source: Source = opened or self._find("hab_sources", name, hint)
        return source

    def sources(self) -> list[Source]:
        return list(self._all("hab_sources").values())

    def suite(self, name: str) -> Suite:
        suite: Suite = self._find("hab_suites", name)
        return suite

    def renderer(self, name: str) -> Renderer:
        renderer: Renderer = self._find("hab_renderers", name)
        return renderer

    def runner(self, name: str) -> Runner:
        runner: Runner = self._find("hab_runners", name)
        return runner

    def runner_for(self, sandbox: str | None) -> Runner:
        """The runner that alone provides this sandbox, or else Harbor."""
        own = (runner for runner in self._all("hab_runners").values() if sandbox in runner.sandboxes)
        return next(own, None) or self.runner("harbor")

    def sinks(self) -> list[Sink]:
        return list(self._all("hab_sinks").values())

    def slips(self) -> Mapping[str, Slip]:
        return self._all("hab_slips")

    def run(self, options: RunOptions, resumed: Path | None) -> Run:
        run: Run | None = self._first("hab_make_run", options=options, resumed=resumed)
        if run is None:
            raise HabError("No plugin makes runs.", "`hab plugins` says why the built-in one failed.")
        return run

    def job_file(self, path: Path) -> Json | None:
        settings: Json | None = self._first("hab_job_file", path=path)
        return settings

    def import_run(self, folder: Path) -> Run | None:
        run: Run | None = self._first("hab_import_run", folder=folder)
        return run

    def commands(self) -> Mapping[str, click.Command]:
        return self._all("hab_commands")

    def checks(self, sandbox: str | None, model: str | None = None, options: Json | None = None) -> Iterator[Check]:
        for plugin in self._plugins:
            try:
                yield from _call(plugin, "hab_checks", sandbox=sandbox, model=model, options=options or {}) or ()
            except Exception as error:
                yield Check(plugin.name, False, f"its checks failed: {error!r}")

    def plugins(self) -> list[Plugin]:
        """Every plugin, once all its hooks have been tried."""
        for hook in KINDS:
            self._all(hook)
        return self._plugins

    def _first(self, hook: str, **arguments: object) -> Any:
        answers = (_call(plugin, hook, **arguments) for plugin in reversed(self._plugins))
        return next((answer for answer in answers if answer is not None), None)

    def _find(self, hook: str, name: str, hint: str = "") -> Any:
        things = self._all(hook)
        if name in things:
            return things[name]
        if broken := [plugin.name for plugin in self._plugins if plugin.failures]:
            hint += f" A plugin failed ({', '.join(broken)}): see `hab plugins`."
        raise unknown(KINDS[hook][0], name, [f"{n}NAME" if n.endswith(":") else n for n in things], hint.strip())

    def _all(self, hook: str) -> dict[str, Any]:
        with self._lock:
            if hook in self._named:
                return self._named[hook]
            self._named[hook] = {}
            for plugin in self._plugins:
                try:
                    for thing in _call(plugin, hook) or ():
                        self._claim(hook, plugin, thing)
                except (Exception, SystemExit) as error:
                    plugin.failures.append(f"{hook} failed: {error!r}")
        return self._named[hook]

    def _claim(self, hook: str, plugin: Plugin, thing: Any) -> None:
        kind, base = KINDS[hook]
        wants_class = base in (Harness, Auditor, Detector)
        if isinstance(thing, type) != wants_class or base not in (thing if wants_class else type(thing)).__mro__:
            wanted = "subclasses" if wants_class else "instances of subclasses"
            plugin.failures.append(f"{hook} gave {thing!r}; it must give {wanted} of {base.__name__}")
            return
        claim = f"{kind} {thing.name}"
        if thing.name in self._named[hook]:
            holder = next(other for other in self._plugins if claim in other.gives)
            plugin.failures.append(f"its {claim} is ignored: {holder.distribution} has that name; rename one")
            return
        self._named[hook][thing.name] = thing
        plugin.gives.append(claim)


def _is_hook(name: str) -> bool:
    return name.startswith("hab_")


def _call(plugin: Plugin, hook: str, **arguments: object) -> Any:
    # One implementation at a time, where pluggy would call them all and let one failure lose every result.
    implementation = plugin.hooks.get(hook)
    return implementation and implementation.function(*(arguments[name] for name in implementation.argnames))


@functools.cache
def registry() -> Registry:
    """The installed plugins, loaded on first use."""
    return Registry()
