"""pluggy calls the hooks, and a broken plugin fails alone."""

import importlib.metadata
import sys
import types

import click
import pytest

import hab
from hab import hookspecs, plugins

HOOKS = [name for name in dir(hookspecs) if name.startswith("hab_")]


class Mine(hab.Harness):
    name = "mine"

    async def run(self, *_): ...


def harness(name):
    return type("Named", (Mine,), {"name": name})


@pytest.fixture
def install(monkeypatch):
    """Returns a registry with the built-in plugins and one more for each keyword, whose value is its hooks."""

    def make(**given):
        points = list(importlib.metadata.entry_points(group="hab"))
        for name, hooks in given.items():
            module = types.ModuleType(name)
            vars(module).update(hooks)
            dist = types.SimpleNamespace(name=name, version="1")
            points.append(types.SimpleNamespace(name=name, dist=dist, load=lambda module=module: module))
        with monkeypatch.context() as patch:
            patch.setattr(importlib.metadata, "entry_points", lambda group: points)
            registry = plugins.Registry()
        monkeypatch.setattr(plugins, "registry", lambda: registry)
        return registry

    return make


def plugin(registry, name):
    return next(each for each in registry.plugins() if each.name == name)


@pytest.mark.parametrize("hook", HOOKS)
def test_wrapper_tryfirst_and_trylast_order_the_calls_of_every_hook(install, hook, tmp_path):
    calls = []

    def recording(label, answer=None, **options):
        return {hook: hab.hookimpl(**options)(lambda: calls.append(label) or answer)}

    @hab.hookimpl(wrapper=True)
    def wrapper():
        calls.append("before")
        result = yield
        calls.append("after")
        return result

    is_first_result = getattr(hookspecs, hook).hab_spec["firstresult"]
    answer = types.SimpleNamespace(restricted=True) if is_first_result else None
    registry = install(
        a=recording("last", answer, trylast=True),
        b=recording("plain"),
        c=recording("first", tryfirst=True),
        d={hook: wrapper},
    )
    call = {
        "hab_source_at": lambda: registry.source(str(tmp_path)),
        "hab_make_run": hab.run,
        "hab_make_branches": lambda: registry.branches("locate", hab.Run(tmp_path), hab.RunOptions(suite=""), {}),
        "hab_make_search": lambda: hab.optimize(out=tmp_path),
        "hab_job_file": lambda: registry.job_file(tmp_path),
        "hab_import_run": lambda: registry.import_run(tmp_path),
        "hab_checks": lambda: registry.checks(None),
    }.get(hook, lambda: registry.named(hook))
    if hook == "hab_checks":  # Only the third-party checks, since the built-in ones start a sandbox.
        caller = registry._hook.hab_checks
        for impl in caller.get_hookimpls():
            if impl.plugin_name.startswith("healthagentbench:"):
                caller._remove_plugin(impl.plugin)
    result = call()
    assert calls == ["before", "first", "plain", "last", "after"]
    assert result is answer or not is_first_result, "A built-in plugin must use trylast on a firstresult hook."
    assert not any(each.failures for each in registry.plugins())


@pytest.mark.slow
def test_a_wrapper_sees_the_run_that_hab_run_returns(install, tmp_path):
    seen = []

    @hab.hookimpl(wrapper=True)
    def hab_make_run(options):
        run = yield
        seen.append((options.harness, run))
        return run

    install(observer={"hab_make_run": hab_make_run})
    run = hab.run(harness="nop", source="sample", limit=1, out=tmp_path / "run")
    assert seen == [(("nop",), run)]
    assert [attempt.status for attempt in run.attempts()] == ["scored"]


def test_a_wrapper_adds_removes_and_replaces_items_but_cannot_redefine_a_built_in_name(install):
    replacement = harness("mine")

    @hab.hookimpl(wrapper=True)
    def hab_harnesses():
        results = yield
        kept = [[each for each in items if each.name not in ("nop", "bm25", "mine")] for items in results]
        return [[harness("bm25"), harness("added"), replacement], *kept]

    registry = install(first={"hab_harnesses": hab.hookimpl(lambda: [Mine])}, editor={"hab_harnesses": hab_harnesses})
    harnesses = registry.named("hab_harnesses")
    assert "nop" not in harnesses
    assert harnesses["mine"] is replacement
    assert harnesses["bm25"].__module__.startswith("hab_matching")
    assert plugin(registry, "editor").gives == ["harness added", "harness mine"]
    assert "bm25 is ignored: healthagentbench has that name" in plugin(registry, "editor").failures[0]
    assert "harness bm25" in plugin(registry, "matching").gives


def test_tryfirst_wins_a_name_from_another_package_but_not_from_a_built_in_plugin(install):
    eager = harness("mine")
    registry = install(
        a={"hab_harnesses": hab.hookimpl(lambda: [Mine])},
        b={"hab_harnesses": hab.hookimpl(tryfirst=True)(lambda: [eager, harness("pi")])},
    )
    assert registry.harness_class("mine") is eager
    assert registry.harness_class("pi").__module__.startswith("hab_pi")
    assert "b has that name" in plugin(registry, "a").failures[0]


def fails_before():
    raise KeyError("boom")
    yield


def fails_after():
    (yield).clear()
    sys.exit("boom")


def returns_nothing():
    yield


def never_yields():
    return []
    yield


def yields_twice():
    yield
    yield


def adds_a_wrong_item():
    return [*(yield), ["text"]]


@pytest.mark.parametrize(
    ("function", "style"),
    [
        *((each, "wrapper") for each in (fails_before, fails_after, returns_nothing, never_yields, yields_twice)),
        (adds_a_wrong_item, "wrapper"),
        (returns_nothing, "hookwrapper"),
    ],
)
def test_a_broken_wrapper_fails_alone(install, function, style):
    registry = install(
        broken={"hab_commands": hab.hookimpl(**{style: True})(function)},
        sound={"hab_commands": hab.hookimpl(lambda: [click.Command("extra")])},
    )
    assert registry.commands().keys() == {"extra", *hab.registry().commands()}
    assert [each.name for each in registry.plugins() if each.failures] == ["broken"]


def test_a_hook_can_look_up_a_built_in_item_of_its_own_kind(install):
    @hab.hookimpl
    def hab_harnesses():
        return [type("Derived", (registry.harness_class("nop"),), {"name": "derived"})]

    registry = install(derived={"hab_harnesses": hab_harnesses})
    assert not registry.harness("derived").needs_model


def test_checks_that_raise_become_a_failed_check(install):
    @hab.hookimpl(tryfirst=True)
    def hab_checks():
        yield hab.Check("fine", True, "")
        raise OSError("boom")

    checks = install(flaky={"hab_checks": hab_checks}).checks(None)
    assert [(check.name, check.ok) for check in (next(checks), next(checks))] == [("fine", True), ("flaky", False)]


def test_a_third_party_suite_cannot_become_the_default(install):
    rival = type("Rival", (type(hab.registry().suite("trial-matching")),), {"name": "rival", "is_default": True})()
    registry = install(rival={"hab_suites": hab.hookimpl(tryfirst=True)(lambda: [rival])})
    assert next(iter(registry.named("hab_suites"))) == "rival"
    assert hab.RunOptions().suite == "trial-matching"
