"""Reading runs: reports, comparisons, the viewer, datasets and error detectors."""

import click

import hab


@hab.hookimpl
def hab_commands() -> list[click.Command]:
    from hab_analysis.detect.commands import detect, score_detector
    from hab_analysis.export.command import export
    from hab_analysis.report.commands import compare, explain, report, show
    from hab_analysis.viewer.command import view

    return [report, compare, explain, show, view, export, detect, score_detector]


@hab.hookimpl
def hab_detectors() -> list[type[hab.Detector]]:
    from hab_analysis.detect.model_detector import ModelDetector

    return [ModelDetector]
