"""Building data-quality tasks from the MIMIC-IV demo, beside reading and writing their tables with PyArrow.

`hab` checks and reads the source, finds its oddities, plants the errors and writes the tasks' folders. It builds one
task, the default 16, and many with no twin. The first and the last are hard and `combined`, which take longest.

The baseline reads the source's files once, and then keeps and writes each task's rows. A second one, "with no source",
only reads each task's finished tables and writes them again. It leaves out a cost that every build has, and that
weighs most in a small one, so only the large build is held to it.

All sides run in this process, in turns, on one thread, with modules imported and the page cache warm. The best time of
each counts.

    bench_quality.py [TASKS [ROUNDS]]     for other than 64 tasks and 3 rounds
"""

import os
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import hab
from hab.cli import Choice
from hab_ehr.mimic import open_mimic
from hab_ehr.quality.tables import COLUMNS, DICTIONARIES
from hab_engine.building import build_tasks
from support.bench import finish, report

#: As text, which is faster than inferring types.
AS_TEXT = {name.rstrip("?"): pa.string() for names in COLUMNS.values() for name in names.split()}


def read(path):
    return csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=AS_TEXT))


def best_times(scratch, rounds, *sides):
    def timed(write):
        (out := scratch / write.__name__).mkdir()
        began = time.perf_counter()
        write(out)
        seconds = time.perf_counter() - began
        shutil.rmtree(out)
        return seconds

    return [min(times) for times in zip(*([timed(side) for side in sides] for _ in range(rounds)), strict=True)]


def measure(scratch, source, rounds, step, **options):
    """The times of `hab` and of the two baselines. With a `step` of 2, there are no twins."""
    selection = hab.Selection(sources=(source,), options=options)
    choice = Choice(suite_name="ehr-quality", selection=selection)
    ids, paths = [each.id for each in choice.listings()][::step], open_mimic(selection, list(COLUMNS)).paths
    for task in build_tasks(choice, scratch / "tasks", ids=ids):
        with tarfile.open(task.path / "environment" / "data.tar") as archive:
            archive.extractall(scratch / "tables" / task.id, filter="data")
    shutil.rmtree(scratch / "tasks")
    patients = {task: read(scratch / "tables" / task / "patients.csv")["subject_id"] for task in ids}
    sizes = {
        (task, name): len(read(scratch / "tables" / task / f"{name}.csv")) for task in ids for name in DICTIONARIES
    }

    def build(out):
        build_tasks(choice, out, ids=ids)

    def from_source(out):
        for name, path in paths.items():
            table = read(path)
            for task in ids:
                is_dictionary = name in DICTIONARIES
                rows = (
                    table[: sizes[task, name]]
                    if is_dictionary
                    else table.filter(pc.is_in(table["subject_id"], patients[task]))
                )
                csv.write_csv(rows, out / f"{task}-{name}.csv")

    def from_tasks(out):
        for path in sorted(scratch.glob("tables/*/*.csv")):
            csv.write_csv(read(path), out / f"{path.parent.name}-{path.name}")

    times = best_times(scratch, rounds, build, from_source, from_tasks)
    shutil.rmtree(scratch / "tables")
    return times


def main(scratch, n_tasks=64, rounds=3):
    pa.set_cpu_count(1)
    data = os.environ.get("HAB_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data"
    if not Path(source := f"{data}/mimic-iv-demo").is_dir():
        sys.exit("This benchmark needs the MIMIC-IV demo in $HAB_TEST_DATA/mimic-iv-demo.")
    slowest = {"difficulty": "hard", "family": "combined"}
    for what, step, options in (
        ("one task", 2, slowest | {"count": "1"}),
        ("the default 16 tasks", 1, {}),
        (f"{n_tasks} tasks", 2, slowest | {"count": str(n_tasks)}),
    ):
        ours, theirs, least = measure(scratch, source, rounds, step, **options)
        detail = f"hab {ours:.2f} s, PyArrow {theirs:.2f} s, or {least:.2f} s with no source ({ours / least:.1f} times)"
        report(f"building {what}, in times reading and writing the tables", ours / theirs, at_most=3, detail=detail)
    report(f"building {what}, in times the baseline with no source", ours / least, at_most=3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *map(int, sys.argv[1:]))
    finish()
