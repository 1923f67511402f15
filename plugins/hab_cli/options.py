"""`hab options`: lists options from the same declarations that `hab.configure` parses."""

import inspect
import json
import textwrap
from collections.abc import Callable, Iterable

import attrs
import click

import hab
from hab.cli import env_file_option
from hab.options import Option, declared_options
from hab.terminal import printable

#: The kinds of plugin item that take options, and the hook that provides each kind.
_HOOKS = {"harness": "hab_harnesses", "suite": "hab_suites", "auditor": "hab_auditors", "detector": "hab_detectors"}
_MAX_DEFAULT_CHARS = 40


@attrs.frozen
class _Section:
    """The options of one harness, suite, model, auditor or detector."""

    kind: str
    name: str
    options: list[Option]
    notes: list[str]

    @property
    def flag(self) -> str:
        return "--suite-option" if self.kind == "suite" else "--option"


@click.command()
@click.option("--harness", metavar="NAME", help="List this harness's options.")
@click.option("--suite", metavar="NAME", help="List this suite's options.")
@click.option("--model", metavar="PROVIDER/NAME", help="List this model's options.")
@click.option("--auditor", metavar="NAME", help="List this auditor's options.")
@click.option("--detector", metavar="NAME", help="List this detector's options.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array with one object per option.")
@env_file_option
def options(as_json: bool, **names: str | None) -> None:
    """List the options of a harness, a suite or a model.

    Each option is shown with its type, default and meaning. With no flag, list what is installed.
    """
    sections = [_section(kind, name) for kind, name in names.items() if name is not None]
    if as_json and not sections:
        raise hab.HabError("--json needs something to list.", "Add --harness, --suite or --model.")
    if as_json:
        rows = [_row(section, option) for section in sections for option in section.options]
        click.echo(json.dumps(hab.redact(rows), indent=2, default=str))
        return
    formatter = click.get_current_context().make_formatter()
    for section in sections:
        _write_section(formatter, section)
    if not sections:
        _write_installed(formatter)
    click.echo(printable(hab.redact(formatter.getvalue().rstrip())))


def _section(kind: str, name: str) -> _Section:
    if kind == "model":
        return _model_section(name)
    if kind == "suite":
        suite = hab.registry().suite(name)
        if suite.options_class is None:
            return _Section(kind, name, [], ["It does not declare `options_class`, so see its own documentation."])
        return _Section(kind, name, *_declared(suite.options_class))
    item = hab.registry().harness_class(name) if kind == "harness" else hab.registry().find(_HOOKS[kind], name)
    declared, notes = _declared(item, skipped=int(kind == "harness" and ":" in name))
    if item.needs_model:
        notes.append("--option also sets the model's options: see `hab options --model PROVIDER/NAME`.")
    return _Section(kind, name, declared, notes)


def _declared(factory: Callable[..., object], skipped: int = 0) -> tuple[list[Option], list[str]]:
    declared, takes_any = declared_options(factory, skipped)
    if takes_any:
        return list(declared.values()), [f"It accepts options that it does not declare. {_summary(factory)}"]
    return list(declared.values()), [] if declared else ["It has no options of its own."]


def _model_section(name: str) -> _Section:
    """The defaults are the values that a run would use in this environment."""
    import hab_models

    try:
        settings, notes = hab_models.resolve(name), []
    except hab.HabError as error:  # The provider has no usable address. Any other error is raised again here.
        # Vertex's address must name a project.
        settings, notes = hab_models.resolve(name, {"base_url": "http://localhost/projects/any"}), [str(error)]
    defaults = attrs.asdict(settings) | ({"base_url": None} if notes else {})
    # A thousand tokens, since a million in one request may fall in a dearer tier.
    costs = [hab_models.cost(settings, usage) for usage in (hab.Usage(1000), hab.Usage(0, 1000))]
    if costs[0] is not None and costs[1] is not None:
        defaults["price"] = {"input": round(costs[0] * 1000, 6), "output": round(costs[1] * 1000, 6)}
    declared = (each for each in declared_options(hab.ModelSettings)[0].values() if each.name in hab_models.SETTINGS)
    resolved = [
        attrs.evolve(
            each, default=defaults[each.name] or None, is_required=each.is_required and not defaults[each.name]
        )
        for each in declared
    ]
    return _Section("model", settings.id, resolved, notes)


def _row(section: _Section, option: Option) -> hab.Json:
    facts = {"type": option.type_name, "required": option.is_required, "default": option.default}
    return {"kind": section.kind, "owner": section.name, "name": option.name, **facts, "meaning": option.meaning}


def _write_section(formatter: click.HelpFormatter, section: _Section) -> None:
    usage = f", set with {section.flag} KEY=VALUE" if section.options else ""
    with formatter.section(f"The {section.kind} {section.name}{usage}"):
        for option in section.options:
            formatter.write_text(f"{option.name} ({option.type_name}{_default(option)})")
            if option.meaning:
                with formatter.indentation(), formatter.indentation():
                    formatter.write_text(option.meaning)
        if section.options and section.notes:
            formatter.write_paragraph()
        for note in section.notes:
            formatter.write_text(note)


def _default(option: Option) -> str:
    if option.is_required or option.default is None or option.default == "":
        return "; required" if option.is_required else ""
    is_json = isinstance(option.default, bool | dict | list | tuple)
    text = json.dumps(option.default, default=str) if is_json else str(option.default)
    return f"; default: {textwrap.shorten(text, _MAX_DEFAULT_CHARS, placeholder=' ...') if ' ' in text else text}"


def _write_installed(formatter: click.HelpFormatter) -> None:
    for kind, hook in _HOOKS.items():
        with formatter.section(f"hab options --{kind} NAME"):
            formatter.write_dl(_installed(hook))
    with formatter.section("hab options --model PROVIDER/NAME"):
        formatter.write_text("Any model, such as openai/gpt-5-mini.")


def _installed(hook: str) -> Iterable[tuple[str, str]]:
    for name, item in sorted(hab.registry().named(hook).items()):
        yield f"{name}NAME" if name.endswith(":") else name, _summary(item)


def _summary(item: object) -> str:
    """The first line of the item's own docstring."""
    return inspect.cleandoc(item.__doc__ or "").partition("\n")[0]
