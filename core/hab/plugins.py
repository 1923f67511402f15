"""Loading plugins and calling their hooks through pluggy, so that a broken plugin fails alone."""

import functools
import importlib.metadata
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast, get_args

import click
import pluggy
from attrs import define, field

from hab import hookspecs
from hab.agents import Harness
from hab.api import RunOptions
from hab.conversation import Json
from hab.corpus import Auditor, Source
from hab.detectors import Detector
from hab.errors import unknown
from hab.optimizing import SearchOptions
from hab.options import configure
from hab.privacy import is_restricted_path
from hab.record.ledger import Run
from hab.record.optimization import Optimization
from hab.running import Check, Runner, Sink
from hab.slips import Slip
from hab.suites import Suite
from hab.tasks import Renderer


@define
class Plugin:
    """An entry point, the items that it provides, and its failures."""

    name: str
    distribution: str
    version: str
    gives: list[str] = field(factory=list)
    failures: list[str] = field(factory=list)

    @property
    def is_built_in(self) -> bool:
        return self.distribution == "healthagentbench"


class Registry:
    """The installed plugins. A hook is called when its items are first needed."""

    def __init__(self) -> None:
        manager = pluggy.PluginManager("hab")
        manager.add_hookspecs(hookspecs)
        self._hook = manager.hook
        self._lock = threading.RLock()
        self._named: dict[str, dict[str, Any]] = {}
        #: For each hook, by `id`, every item that was returned and the plugin that first returned it.
        self._offers: dict[str, dict[int, tuple[Plugin, Any]]] = defaultdict(dict)
        points = importlib.metadata.entry_points(group="hab")
        found = [(Plugin(point.name, point.dist.name, point.dist.version), point) for point in points if point.dist]
        found.sort(key=lambda pair: (not pair[0].is_built_in, pair[0].distribution, pair[0].name))
        self._plugins = [plugin for plugin, _ in found]
        for plugin, point in reversed(found):  # pluggy first calls the plugin that was registered last.
            try:
                manager.register(module := point.load(), f"{plugin.distribution}:{plugin.name}")
            except (Exception, SystemExit) as error:
                plugin.failures.append(f"cannot be loaded: {error!r}")
                continue
            for caller in dict.fromkeys(manager.get_hookcallers(module) or ()):
                for impl in (impl for impl in caller.get_hookimpls() if impl.plugin is module):
                    if caller.spec and not caller.spec.opts["firstresult"]:
                        impl.function = self._isolated(plugin, caller.name, impl)  # type: ignore[misc]
                    elif not caller.spec and not impl.optionalhook:
                        hooks = (name for name in dir(hookspecs) if name.startswith("hab_"))
                        plugin.failures.append(str(unknown("hook", caller.name, hooks)))

    def harness(self, name: str, options: Json | None = None) -> Harness:
        """A new instance of a harness, with its options."""
        _, colon, member = name.partition(":")
        leading = [member] if colon else []
        return configure(self.harness_class(name), options or {}, *leading, owner=name, kind="harness")

    def harness_class(self, name: str) -> type[Harness]:
        return cast(type[Harness], self.find("hab_harnesses", "".join(name.partition(":")[:2])))

    def auditor(self, name: str, options: Json | None = None) -> Auditor:
        return cast(Auditor, configure(self.find("hab_auditors", name), options or {}, owner=name, kind="auditor"))

    def detector(self, name: str, options: Json | None = None) -> Detector:
        return cast(Detector, configure(self.find("hab_detectors", name), options or {}, owner=name, kind="detector"))

    def source(self, name: str) -> Source:
        """The source with this name, or else a source that reads the folder at this path."""
        folder = Path(name).expanduser()
        is_folder = name not in self.named("hab_sources") and folder.is_dir()
        opened = self._hook.hab_source_at(folder=folder) if is_folder else None
        if opened and is_restricted_path(folder) and not opened.restricted:
            object.__setattr__(opened, "restricted", True)  # A plugin's class may be frozen.
        hint = "A folder works too, if it exists. A [ctgov] table in its source.toml fetches from ClinicalTrials.gov."
        return cast(Source, opened or self.find("hab_sources", name, hint))

    def sources(self) -> list[Source]:
        return list(self.named("hab_sources").values())

    def suite(self, name: str) -> Suite:
        return cast(Suite, self.find("hab_suites", name))

    def default_suite(self) -> str:
        """The name of the built-in suite that sets `is_default`, or "" if its plugin failed."""
        suites = self.named("hab_suites")
        built_in = (suite for plugin, suite in self._offers["hab_suites"].values() if plugin.is_built_in)
        return next((suite.name for suite in built_in if suite.is_default and suite.name in suites), "")

    def renderer(self, name: str) -> Renderer:
        return cast(Renderer, self.find("hab_renderers", name))

    def runner(self, name: str) -> Runner:
        return cast(Runner, self.find("hab_runners", name))

    def runner_for(self, sandbox: str | None) -> Runner:
        """The runner that lists this sandbox as its own, or else Harbor."""
        providers = (runner for runner in self.named("hab_runners").values() if sandbox in runner.sandboxes)
        return next(providers, None) or self.runner("harbor")

    def sinks(self) -> list[Sink]:
        return list(self.named("hab_sinks").values())

    def slips(self) -> Mapping[str, Slip]:
        return self.named("hab_slips")

    def commands(self) -> Mapping[str, click.Command]:
        return self.named("hab_commands")

    def run(self, options: RunOptions, resumed: Path | None) -> Run | None:
        return cast(Run | None, self._hook.hab_make_run(options=options, resumed=resumed))

    def branches(self, command: str, run: Run, options: RunOptions, arguments: Json) -> object:
        return self._hook.hab_make_branches(command=command, run=run, options=options, arguments=arguments)

    def optimize(self, options: RunOptions, search: SearchOptions) -> Optimization | None:
        return cast(Optimization | None, self._hook.hab_make_search(options=options, search=search))

    def job_file(self, path: Path) -> Json | None:
        return cast(Json | None, self._hook.hab_job_file(path=path))

    def import_run(self, folder: Path) -> Run | None:
        return cast(Run | None, self._hook.hab_import_run(folder=folder))

    def checks(self, sandbox: str | None, model: str | None = None, options: Json | None = None) -> Iterator[Check]:
        return itertools.chain(*self._hook.hab_checks(sandbox=sandbox, model=model, options=options or {}))

    def plugins(self) -> list[Plugin]:
        """Every plugin, with `gives` and `failures` complete."""
        for hook, caller in vars(self._hook).items():
            if caller.spec and not caller.spec.argnames:
                self.named(hook)
        return self._plugins

    def find(self, hook: str, name: str, hint: str = "") -> Any:
        items = self.named(hook)
        if name in items:
            return items[name]
        if broken := [plugin.name for plugin in self._plugins if plugin.failures]:
            hint += f" A plugin failed ({', '.join(broken)}): see `hab plugins`."
        raise unknown(_kind(hook), name, [f"{n}NAME" if n.endswith(":") else n for n in items], hint.strip())

    def named(self, hook: str) -> dict[str, Any]:
        """A hook's items by name. A built-in name always means the built-in item. Otherwise the first item wins."""
        with self._lock:
            if hook not in self._named:
                self._named[hook] = {}  # Filled during the call too, since a hook may look up an earlier item.
                results, offers, kind = getattr(self._hook, hook)(), self._offers[hook], _kind(hook)
                built_in = {item.name: (plugin, item) for plugin, item in offers.values() if plugin.is_built_in}
                winners: dict[str, tuple[Plugin, Any]] = {}
                for plugin, item in (offers[id(item)] for items in results for item in items):
                    owner, winner = winners.setdefault(item.name, built_in.get(item.name, (plugin, item)))
                    if winner is not item:
                        cause = f"{owner.distribution} has that name; rename one"
                        plugin.failures.append(f"its {kind} {item.name} is ignored: {cause}")
                for name, (plugin, _) in winners.items():
                    plugin.gives.append(f"{kind} {name}")
                self._named[hook] = {name: item for name, (_, item) in winners.items()}
            return self._named[hook]

    def _isolated(self, plugin: Plugin, hook: str, impl: pluggy.HookImpl) -> Callable[..., Any]:
        """A replacement for a hook function that records its exception, which would lose every plugin's results."""
        function: Callable[..., Any] = impl.function

        def failed(error: BaseException) -> list[Check]:
            if hook == "hab_checks":
                return [Check(plugin.name, False, f"its checks failed: {error!r}")]
            plugin.failures.append(f"{hook} failed: {error!r}")
            return []

        def items(*arguments: object) -> Iterator[Any]:
            try:
                yield from self._accepted(plugin, hook, function(*arguments) or ())
            except (Exception, SystemExit) as error:
                yield from failed(error)

        def wrapper(*arguments: object) -> Generator[None, Any, list[Any]]:
            inner = None
            try:
                next(generator := function(*arguments))
                inner = [list(result) for result in (yield)]
                try:
                    generator.send([list(result) for result in inner])  # A copy, in case it fails halfway.
                except StopIteration as stop:
                    return [list(self._accepted(plugin, hook, result)) for result in stop.value]
                raise RuntimeError("a wrapper must yield once")
            except (Exception, SystemExit) as error:
                return [*((yield) if inner is None else inner), failed(error)]

        def old_style_wrapper(*_: object) -> Generator[None, pluggy.Result[list[Any]]]:
            (yield).get_result().append(failed(TypeError("use wrapper=True, not hookwrapper=True")))

        if impl.wrapper or impl.hookwrapper:
            return wrapper if impl.wrapper else old_style_wrapper
        # Checks stay lazy, so that `hab doctor` prints each line as soon as it is known.
        return items if hook == "hab_checks" else lambda: list(items())

    def _accepted(self, plugin: Plugin, hook: str, items: Iterable[Any]) -> Iterator[Any]:
        """The items that have the right type, recorded as this plugin's unless another returned them first."""
        base, wants_class = _item_type(hook)
        for item in items:
            if isinstance(item, type) != wants_class or base not in (item if wants_class else type(item)).__mro__:
                wanted = "subclasses" if wants_class else "instances"
                raise TypeError(f"it gave {item!r}, and must give {wanted} of {base.__name__}")
            if base is not Check:
                self._named[hook].setdefault(item.name, item)
                self._offers[hook].setdefault(id(item), (plugin, item))
            yield item


def _item_type(hook: str) -> tuple[type, bool]:
    """The base class of a hook's items, by its specification, and whether the items are classes."""
    (item,) = get_args(getattr(hookspecs, hook).__annotations__["return"])
    return (get_args(item)[0], True) if get_args(item) else (item, False)


def _kind(hook: str) -> str:
    return _item_type(hook)[0].__name__.lower()


@functools.cache
def registry() -> Registry:
    """The installed plugins, loaded on first use."""
    return Registry()
