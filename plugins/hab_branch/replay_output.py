"""The terminal output of `hab replay`: what each attempt's replay proved, and what it did not."""

import shlex
from collections import Counter
from collections.abc import Sequence

import click

import hab
from hab.files import dump_json, to_json
from hab.terminal import count, one_line, print_table, printable, say
from hab_branch.replaying import RESULTS
from hab_cli.console import TerminalWatcher
from hab_engine.plan import Plan
from hab_engine.session import Session

#: Of each attempt's differences that vary. The results file has them all.
_MAX_VARYING = 3
_MEANINGS = {
    "reproduced": "every step gave its recorded output and files again, and the answer got its verdict.",
    "unconfirmed": "the record holds together, but some steps vary by themselves. What they printed is not proved.",
    "disputed": "a step gave the same result each time here, and not the recorded one. It may be forged, depend on the"
    " machine, or have repeated itself by chance. Read the difference, at the top.",
    "diverged": "the agent's calls, ending, answer or verdict are not those of the record.",
    "not_replayable": "the record has been changed, or lacks what a replay needs.",
    "unfinished": "the replay did not end.",
}


class ReplayWatcher(TerminalWatcher):
    """A replay costs nothing, so nothing is asked."""

    def planned(self, plan: Plan) -> None:
        attempts = count(len(plan.branches), "attempt")
        if any(branch.attempts for branch in plan.branches):
            say(f"Replaying {attempts} again, to see whether the steps that differed vary by themselves")
        else:
            say(f"Replaying {attempts} in {plan.sandbox.name}, with no model call")


def show_replays(results: Sequence[hab.Replayed], session: Session, *, as_json: bool, is_strict: bool) -> bool:
    """Returns whether the command has passed."""
    counts = Counter(each.result for each in results)
    if as_json:
        click.echo(dump_json(to_json(list(results)), indent=2))
    else:
        rows = ((e.attempt_id[:8], e.task_id, e.result.replace("_", " "), one_line(e.detail)) for e in results)
        if steady := _differences(results, varies=False):
            click.echo(printable("\n".join(["THE SAME EACH TIME HERE, BUT NOT AS RECORDED:", *steady, ""])))
        print_table(("attempt", "task", "result", ""), rows)
        varying = _differences(results, varies=True)
        lines = ["", "Different each time:", *varying, ""] if varying else [""]
        lines += [f"{counts[name]} {name.replace('_', ' ')}: {why}" for name, why in _MEANINGS.items() if counts[name]]
        lines.append("A replay cannot show that a model wrote the recorded replies.")
        if any(each.differences for each in results):
            lines.append(f"Every difference is in {session.folder.path / RESULTS}.")
        click.echo(printable("\n".join(lines)))
    if counts["unfinished"]:
        say(f"{session.stopped_by or ''} Next: hab resume {shlex.quote(str(session.folder.path))}".strip())
    return counts.keys() <= ({"reproduced"} if is_strict else {"reproduced", "unconfirmed", "disputed"})


def _differences(results: Sequence[hab.Replayed], *, varies: bool) -> list[str]:
    lines = []
    for result in results:
        found, name = [each for each in result.differences if each.varies == varies], result.attempt_id[:8]
        shown = found[:_MAX_VARYING] if varies else found
        lines += [f"  {name} step {each.step or 'start'}: {one_line(each.detail)}" for each in shown]
        lines += [f"  {name} and {len(found) - len(shown)} more"] if shown != found else []
    return lines
