"""Reading runs: reports, comparisons, the viewer, datasets and error detectors."""

import click

import hab
from hab.cli import Heading, under


@hab.hookimpl
def hab_commands() -> list[click.Command]:
    from hab_analysis.commands import compare, explain, report, show, view
    from hab_analysis.detect.commands import detect, score_detector
    from hab_analysis.export.command import export
    from hab_analysis.publish.command import verify

    return [
        *under(Heading.RESULTS, report, compare, explain, show, view, verify),
        *under(Heading.ERRORS, detect, score_detector),
        *under(Heading.EXPORT, export),
    ]


@hab.hookimpl
def hab_detectors() -> list[type[hab.Detector]]:
    from hab_analysis.detect.model_detector import ModelDetector

    return [ModelDetector]
