"""A detector's scores on the terminal."""

import json
from collections.abc import Callable, Mapping

import hab
from hab.terminal import count, print_table, printable, say
from hab_analysis.detect.baselines import CONTESTED
from hab_analysis.detect.scoring import FIGURES
from hab_analysis.results.formatting import decimal, interval, signed

_BEATEN = {True: "yes", False: "no", None: None}


def show(scores: hab.Json, *, as_json: bool) -> None:
    reports = scores.get("detectors", [scores])
    if as_json:
        print(json.dumps(scores, indent=2, allow_nan=False))
    else:
        for number, report in enumerate(reports):
            _report(report, gap="\n" * bool(number))
        if "comparison" in scores:
            _comparison(scores["comparison"])
    for report in reports:
        for warning in report["warnings"]:
            say(f"Warning: {f'{report["predictions"]}: ' if len(reports) > 1 else ''}{warning}")


def _report(report: hab.Json, gap: str) -> None:
    sizes = f"{count(report['n'], 'attempt')} ({report['n_wrong']:,} wrong) of {count(report['n_patients'], 'patient')}"
    print(printable(f"{gap}{report['predictions']}: {sizes}\n"))
    notes = {
        "balanced_accuracy": f"at a threshold of {report['threshold']:g}",
        "recall_at_false_alarm_rate": f"flagging at most {100 * report['false_alarm_rate']:g}% of passes",
        "step_accuracy": f"of {count(report['n_step_labels'], 'fail')}",
        "cause_accuracy": f"of {count(report['n_cause_labels'], 'fail')}",
    }
    print_table(
        ("figure", "value", "95% interval", ""),
        ((name, *_cells(report, name), notes.get(name, "")) for name in FIGURES if report[name] is not None),
    )
    rows = [
        (name, figure, *_cells(each, figure), _lead(each), _BEATEN[each["beaten"]])
        for name, each in report["baselines"].items()
        for figure in CONTESTED
        if each.get(figure) is not None
    ]
    if rows:
        print()
        print_table(("baseline", "figure", "value", "95% interval", "detector's lead", "beaten"), rows)
    for title, parts in {"label's origin": report["by_origin"], **report["by"]}.items():
        if parts:
            print()
            _breakdown(title, parts)


def _breakdown(title: str, parts: Mapping[str, hab.Json]) -> None:
    figures = [name for name in CONTESTED if any(part[name] is not None for part in parts.values())]
    header = (title, "attempts", "wrong", *(cell for name in figures for cell in (name, "best baseline")))
    rows = []
    for name, part in parts.items():
        row = [name, part["n"], part["n_wrong"]]
        for figure in figures:
            value, ends = _cells(part, figure)
            rivals = (each[figure] for each in part["baselines"].values() if each.get(figure) is not None)
            row += [value if ends == "-" else f"{value} ({ends})", decimal(max(rivals, default=None))]
        rows.append(row)
    print_table(header, rows)


def _comparison(comparison: hab.Json) -> None:
    print(f"\nThe second against the first, on the {count(comparison['n'], 'attempt')} that both have\n")
    difference = comparison["difference"]
    print_table(
        ("figure", "first", "second", "difference", "95% interval"),
        (
            (
                name,
                *(decimal(comparison[side][name]) for side in ("first", "second")),
                *_cells(difference, name, signed),
            )
            for name in FIGURES
            if difference.get(name) is not None
        ),
    )


def _cells(figures: hab.Json, name: str, spell: Callable[[float], str] = decimal) -> tuple[str, str]:
    return "-" if figures[name] is None else spell(figures[name]), interval(figures["intervals"].get(name), spell)


def _lead(baseline: hab.Json) -> str | None:
    if baseline["lead"] is None:
        return None
    return f"{signed(baseline['lead'])} ({interval(baseline['lead_interval'], signed)})"
