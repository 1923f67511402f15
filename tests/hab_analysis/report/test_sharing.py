"""Results as LaTeX and SVG, and the page without text."""

import shutil
import subprocess
from xml.etree import ElementTree as ET

import pytest

import hab
from support.records import RunBuilder

ODD = "[a]*b_c%d&e#f$g{h}~^\\input{x}<i>|--`\x1b"


@pytest.fixture
def run(tmp_path):
    run = RunBuilder(tmp_path / "run", "trial-matching")
    for task, passed in enumerate((True, True, True, False)):
        run.add(f"task_{task}", passed=passed, metadata={"gold_source": "qrels-unaudited"})
        run.add(f"task_{task}", passed=False, variant=ODD, model="x/m", usage=hab.Usage(cost_usd=None))
    return run.path


def test_latex_has_the_figures_and_the_cautions_and_text_stays_text(run, command):
    text = command("report", run, "--format", "latex").out
    assert r"bash-loop model-a & 75.0\%{*} & 19.4\% to 99.4\% & 4" in text
    assert r"{[}a]{*}b\_c\%d\&e\#f\$g\{h\}\textasciitilde{}\textasciicircum{}\textbackslash{}input\{x\}" in text
    assert "Unaudited gold" in text.partition(r"\begin{tabular}")[0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package(run, command, tmp_path):
    tables = "\n".join(command(name, run, "--format", "latex").out for name in ("report", "compare"))
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout.decode()


def test_the_plot_places_each_result_on_its_axis(run, command, tmp_path):
    command("report", run, "--svg", tmp_path / "plot.svg")
    plot = ET.parse(tmp_path / "plot.svg")
    texts = {each.text: each for each in reversed(plot.findall("{*}text"))}
    best, worst, by_cost = plot.findall("{*}circle")
    assert (best.get("cx"), worst.get("cx")) == (texts["75%"].get("x"), texts["0%"].get("x"))
    assert by_cost.get("cx") == texts["$0.010"].get("x")
    assert {ODD.replace("\x1b", r"\x1b"), "75.0%* (19.4% to 99.4%)", "* unaudited gold"} <= texts.keys()


def test_bad_usage_is_refused(run, command, tmp_path):
    assert "is not an SVG file" in command("report", run, "--svg", run / "attempts.jsonl", expect=2).err
    assert "Add --html" in command("report", run, "--no-text", expect=2).err
    empty = RunBuilder(tmp_path / "empty").path
    assert "nothing to plot" in command("report", empty, "--svg", tmp_path / "plot.svg", expect=2).err
