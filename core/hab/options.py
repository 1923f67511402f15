"""Reading the options that a class or function declares, and converting a user's `KEY=VALUE` options to their types.

An option is a keyword parameter. `Annotated[int, "Its meaning."]` also gives it a description for `hab options`.
"""

import inspect
import json
import types
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import attrs

from hab.conversation import Json
from hab.errors import HabError, unknown

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}


@attrs.frozen
class Option:
    """One declared option. `default` is None if the option is required, or if a factory makes its default."""

    name: str
    annotation: Any
    is_required: bool
    default: object
    meaning: str

    @property
    def type_name(self) -> str:
        return _type_name(self.annotation)


def declared_options(factory: Callable[..., object], skipped: int = 0) -> tuple[dict[str, Option], bool]:
    """The options of `factory` after its first `skipped` parameters, and whether it also takes `**options`."""
    function: Any = factory
    annotations: dict[str, Any] = {}
    if isinstance(factory, type):
        # A protocol adds a placeholder constructor that seems to take anything.
        constructors = (vars(base).get("__init__") for base in factory.__mro__[:-1])
        function = next(
            (each for each in constructors if each and getattr(each, "__module__", "typing") != "typing"),
            lambda self: None,
        )
        skipped += 1
        if attrs.has(factory):  # An attrs converter replaces the field's annotation in the constructor.
            annotations = {field.alias: field.type for field in attrs.fields(factory)}
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[skipped:]
    options = {}
    for each in parameters:
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            annotation, meaning = _split(each.annotation)
            default = None if each.default is each.empty or each.default is attrs.NOTHING else each.default
            meaning = meaning or _split(annotations.get(each.name))[1]
            options[each.name] = Option(each.name, annotation, each.default is each.empty, default, meaning)
    return options, any(each.kind is each.VAR_KEYWORD for each in parameters)


def configure[T](factory: Callable[..., T], options: Json, *leading: object, owner: str, kind: str = "") -> T:
    """Call `factory` with `options` as keyword arguments of their annotated types.

    Errors name `owner`. With a `kind`, such as "harness", they also point to `hab options --KIND OWNER`.
    """
    declared, takes_any = declared_options(factory, len(leading))
    arguments = dict(options)
    for name, value in options.items():
        if name in declared:
            try:
                arguments[name] = _convert(value, declared[name].annotation)
            except Exception as error:
                fix = f"Give {declared[name].type_name}."
                raise HabError(f"The option {name} of {owner} cannot be {value!r}.", fix) from error
        elif not takes_any:
            raise unknown(f"option of {owner}", name, declared, kind and f"See `hab options --{kind} {owner}`.")
    if missing := [name for name, option in declared.items() if option.is_required and name not in options]:
        flag = "--suite-option" if kind == "suite" else "--option"
        raise HabError(f"{owner} needs the option {missing[0]}.", f"Add {flag} {missing[0]}=VALUE.")
    try:
        return factory(*leading, **arguments)
    except ValueError as error:
        raise HabError(f"An option of {owner} is out of range: {error.args[0] if error.args else ''}.") from error


def accepts(factory: Callable[..., object], option: str) -> bool:
    declared, takes_any = declared_options(factory)
    return takes_any or option in declared


def takes_path(factory: Callable[..., object], option: str) -> bool:
    found = declared_options(factory)[0].get(option)
    return found is not None and Path in (found.annotation, *typing.get_args(found.annotation))


def _split(annotation: Any) -> tuple[Any, str]:
    """The type inside `Annotated`, and its description."""
    if typing.get_origin(annotation) is not Annotated:
        return annotation, ""
    inner, *extras = typing.get_args(annotation)
    return inner, " ".join(extra for extra in extras if isinstance(extra, str))


def _type_name(annotation: Any) -> str:
    if isinstance(annotation, typing.TypeAliasType):
        return _type_name(annotation.__value__)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return f"one of: {', '.join(map(str, arguments))}"
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_type_name(each) for each in arguments if each is not type(None))
    if origin or annotation in (dict, list):
        return "a JSON object" if (origin or annotation) in (dict, Mapping) else "a JSON array"
    if annotation in (inspect.Parameter.empty, Any, object):
        return "any value"
    return _TYPE_NAMES.get(annotation) or f"a {getattr(annotation, '__name__', annotation)}"


def _convert(value: object, annotation: Any) -> object:
    import cattrs

    if isinstance(annotation, typing.TypeAliasType):
        return _convert(value, annotation.__value__)
    if annotation in (inspect.Parameter.empty, Any, object):
        return value
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        choices = [choice for choice in typing.get_args(annotation) if choice is not type(None)]
        if value is None:
            return None
        return _convert(value, choices[0]) if len(choices) == 1 else value
    if annotation is bool:
        return _BOOLEANS[str(value).lower()]
    is_container = typing.get_origin(annotation) not in (None, typing.Literal) or annotation in (dict, list)
    return cattrs.structure(json.loads(value) if is_container and isinstance(value, str) else value, annotation)
