"""The `hab` command: dispatch to plugins' subcommands, exit statuses, `hab plugins` and `hab doctor`."""

import atexit
import copy
import gc
import json
import os
import platform
import sys
import traceback
from typing import NoReturn

import click

from hab import files
from hab.cli import Heading, env_file_option, pairs_option, under
from hab.errors import Fault, HabError, unknown
from hab.plugins import registry
from hab.running import Check
from hab.terminal import print_table, printable, say

_OTHER = "Other commands"


class _Shell(click.Group):
    """Finds subcommands among the plugins."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *registry().commands()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if command := self.commands.get(cmd_name) or registry().commands().get(cmd_name):
            return command
        raise unknown("command", cmd_name, self.list_commands(ctx))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands under their headings. A long summary wraps and is never cut."""
        commands = {name: each for name, each in {**registry().commands(), **self.commands}.items() if not each.hidden}
        width = max(map(len, commands))
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in Heading}
        for name, command in commands.items():
            row = name.ljust(width), command.get_short_help_str(limit=sys.maxsize)
            sections.setdefault(getattr(command, "heading", _OTHER), []).append(row)
        for heading in sorted(filter(sections.get, sections), key=_OTHER.__eq__):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(command, rest)
        return name, command, rest


def _refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    """By default, click silently uses the last value of a flag that is given twice."""
    counting = copy.copy(command)
    counting.params = [copy.copy(each) for each in command.params]
    single = [
        each for each in counting.params if isinstance(each, click.Option) and not (each.multiple or each.is_flag)
    ]
    for option in single:
        option.multiple = True
    given, _, _ = counting.make_parser(click.Context(counting, resilient_parsing=True)).parse_args(list(arguments))
    for option in single:
        if isinstance(values := given.get(option.name or ""), list) and len(set(values)) > 1:
            raise HabError(f"{option.opts[-1]} is given twice, as {values[0]} and {values[-1]}.", "Give it once.")


@click.group(cls=_Shell, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--debug", is_flag=True, expose_value=False, help="Show a traceback with an error.")
@click.version_option(package_name="healthagentbench", prog_name="hab")
def shell() -> None:
    """Run AI agents on health tasks, and record every attempt as a labelled trajectory.

    To try it without an API key, run `hab demo`.
    """


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array with one object per plugin.")
def plugins(as_json: bool) -> None:
    """List plugins, what they provide, and their failures."""
    found = registry().plugins()
    if as_json:
        keys = ("name", "distribution", "version", "gives", "failures")
        click.echo(json.dumps([{key: getattr(plugin, key) for key in keys} for plugin in found], indent=2))
        return
    print_table(
        ("plugin", "distribution", "version", "gives"),
        (
            (p.name, p.distribution, p.version, "\n".join([*_by_kind(p.gives), *(f"FAILED: {f}" for f in p.failures)]))
            for p in found
        ),
    )


def _by_kind(claims: list[str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for kind, _, name in (claim.partition(" ") for claim in claims):
        names.setdefault(kind, []).append(f"{name}NAME" if name.endswith(":") else name)
    return [f"{kind}: {', '.join(each)}" for kind, each in names.items()]


@click.command()
@click.option("--sandbox", metavar="NAME", help="The sandbox to check. Default: the one that a run would use.")
@click.option("--model", metavar="PROVIDER/NAME", help="Also test this model's server, with a few billed calls.")
@pairs_option("--option", "options", "An option of the model, such as base_url=URL. Repeatable.")
@env_file_option
def doctor(sandbox: str | None, model: str | None, options: dict[str, str]) -> None:
    """Check this machine, and say how to fix any problem."""
    if options and not model:
        raise HabError("--option is a setting of a model, and none is named.", "Add --model PROVIDER/NAME.")
    failed = False
    for checks in (_core_checks(), registry().checks(sandbox, model, options)):
        for check in checks:
            mark, colour = {True: ("ok", "green"), False: ("FAIL", "red"), None: ("off", "yellow")}[check.ok]
            click.echo(click.style(f"{mark:5}", fg=colour) + printable(f"{check.name}: {check.detail}"))
            if check.fix and not check.ok:
                click.echo(printable(f"     {check.fix}"))
            failed |= check.ok is False
    sys.exit(1 if failed else 0)


for _command in under(Heading.SETUP, doctor, plugins):
    shell.add_command(_command)


def _core_checks() -> list[Check]:
    cache = files.home()
    writable = os.access(next(folder for folder in (cache, *cache.parents) if folder.exists()), os.W_OK)
    broken = [plugin.name for plugin in registry().plugins() if plugin.failures]
    return [
        Check("python", True, f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        Check("cache", writable, str(cache), "Set HAB_HOME to a folder that you can write."),
        Check("plugins", not broken, f"{', '.join(broken)} failed" if broken else "all load", "See `hab plugins`."),
    ]


def main() -> NoReturn:
    """Exit with 0 when all is done, 1 when work is left, 2 for bad usage or input, and 130 when interrupted."""
    # The SDKs make so many lasting objects that scanning them, as they load and again at exit, costs half a second.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # Removed here, so that it works after any subcommand too.
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    debug = "--debug" in sys.argv[1:]
    try:
        status = shell.main(arguments, prog_name="hab", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    except Exception as error:
        if debug:
            say(traceback.format_exc())
        if isinstance(error, HabError):
            say(f"Error: {error.cause}\n{error.fix}".rstrip())
            sys.exit(2)
        expected = isinstance(error, Fault | OSError)
        say(f"Error: {error}" if expected else f"Error: {error!r}\nThis is a bug. --debug shows where.")
        sys.exit(1)
    sys.exit(status if isinstance(status, int) else 0)
