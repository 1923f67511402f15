"""Reads what a release's user docs show: Python examples, command lines, and the names that appear as code."""

import inspect
import json
import pkgutil
import re
import shlex
from unittest import mock

import click

from promises.workspace import hab_command

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_MODULES = ("hab", "hab.files", "hab.hookspecs", "hab.testing", "hab_env", "hab_toolkits", "hab_trec")


def python_examples(page):
    return [code for language, code in _BLOCK.findall(page) if language == "python"]


def command_lines(page):
    """The `hab` commands in code blocks, without the shell syntax around them."""
    lines = re.findall(r"^(?:\$ | {4}|\w+=\S+ |wait; )?(hab .*)", re.sub(r"\\\n *", "", page), re.MULTILINE)
    return [shlex.join(shlex.split(re.split(r" (?:[>|&]|&&)(?: |$)", line)[0], comments=True)) for line in lines]


def parse(line):
    """Parse a command line and return its click context. The command does not run."""
    with mock.patch.object(click.Context, "invoke", autospec=True, return_value=None) as invoke:
        hab_command(shlex.split(line)[1:])
    return invoke.call_args.args[0]


def installed_names():
    """Each command with each of its flags and their choices, and each harness, suite and so on."""

    def flags(prefix, command):
        yield prefix
        for option in command.params:
            for flag in (*option.opts, *option.secondary_opts) if isinstance(option, click.Option) else ():
                yield f"{prefix} {flag}"
                yield from (f"{prefix} {flag} {choice}" for choice in getattr(option.type, "choices", ()))
        for name in command.list_commands(context) if isinstance(command, click.Group) else ():
            yield from flags(f"{prefix} {name}", command.get_command(context, name))

    context = parse("hab plugins").find_root()
    provided = [name for plugin in json.loads(hab_command(["plugins", "--json"])) for name in plugin["gives"]]
    return {*flags("hab", context.command), *(name for name in provided if not name.startswith("command "))}


def resolves(name):
    """Whether a dotted name can be imported, or is a declared attribute of a class."""
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        owner, _, member = name.rpartition(".")
        bases = getattr(pkgutil.resolve_name(owner), "__mro__", ()) if owner and resolves(owner) else ()
        return any(member in inspect.get_annotations(base) for base in bases)
    return True


def shown_names(pages):
    """The installed and importable names that these pages show. Call it with the release that they describe."""
    code = [
        [*re.findall(r"`([^`\n]+)`", _BLOCK.sub("", page)), *(text for _, text in _BLOCK.findall(page))]
        for page in pages
    ]
    all_code = "\n".join(text for spans in code for text in spans)
    words = set(re.findall(r"[\w-]+", "\n".join([all_code, *(line for page in pages for line in command_lines(page))])))
    names = {name for name in installed_names() if name.split()[-1] in words}
    names |= {name for name in re.findall(r"\bhab(?:_[a-z]+)?(?:[.:]\w+)+", all_code) if resolves(name)}
    for module in _MODULES:
        exported = getattr(pkgutil.resolve_name(module), "__all__", [word for word in words if word.startswith("hab_")])
        names |= {f"{module}.{name}" for name in exported if name in words and not re.fullmatch("[a-z]+", name)}
    names = {name for name in names if " " in name or resolves(name)}
    for name in [name for name in names if " " not in name and inspect.isclass(pkgutil.resolve_name(name))]:
        # A member counts if a page that names the class also shows it, at the start of a span or after a dot.
        for spans in code:
            if re.search(rf"\b{name.rpartition('.')[2]}\b", "\n".join(spans)):
                members = {member for text in spans for member in re.findall(r"(?:^|\.)([a-zA-Z]\w*)", text)}
                names |= {f"{name}.{member}" for member in members if resolves(f"{name}.{member}")}
    return sorted(names)
