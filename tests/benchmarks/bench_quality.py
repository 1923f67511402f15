"""Building data-quality tasks from the MIMIC-IV demo, beside reading and writing their tables with PyArrow.

- The first task: `hab` checks and reads the source, finds its oddities, plants the errors and writes the task's folder.
  The baseline reads the same source files, keeps the task's patients, and writes their tables.
- Each task of a large build, with no twin: the baseline reads only that task's own tables, and writes them again.

The first task is of the family `combined`, and all are hard, since those take longest. Both sides run in this process,
in turns, on one thread, with modules imported and the page cache warm. The best time of each side counts.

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
from hab_ehr.quality.tables import COLUMNS
from hab_engine.building import build_tasks
from support.bench import finish, report


def read(path):
    """As text, which is faster than inferring types."""
    as_text = {name.rstrip("?"): pa.string() for names in COLUMNS.values() for name in names.split()}
    return csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=as_text))


def best_times(scratch, rounds, *sides):
    def timed(write):
        shutil.rmtree(out := scratch / write.__name__, ignore_errors=True)
        out.mkdir()
        began = time.perf_counter()
        write(out)
        return time.perf_counter() - began

    return [min(times) for times in zip(*([timed(side) for side in sides] for _ in range(rounds)), strict=True)]


def main(scratch, n_tasks=64, rounds=3):
    pa.set_cpu_count(1)
    data = os.environ.get("HAB_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data"
    if not Path(source := f"{data}/mimic-iv-demo").is_dir():
        sys.exit("This benchmark needs the MIMIC-IV demo in $HAB_TEST_DATA/mimic-iv-demo.")
    selection = hab.Selection(sources=(source,), options={"difficulty": "hard", "count": str(max(n_tasks, 4))})
    choice = Choice(suite_name="ehr-quality", selection=selection)
    ids, paths = [each.id for each in choice.listings()][::2], open_mimic(selection, list(COLUMNS)).paths
    for task in build_tasks(choice, scratch / "tasks", ids=ids):
        with tarfile.open(task.path / "environment" / "data.tar") as archive:
            archive.extractall(scratch / "tables" / task.id, filter="data")
    shutil.rmtree(scratch / "tasks")
    patients = read(scratch / "tables" / ids[3] / "patients.csv")["subject_id"]

    def build_first(out):
        build_tasks(choice, out, ids=ids[3:4])

    def copy_first(out):
        for name, path in paths.items():
            table = read(path)
            if "subject_id" in table.column_names:
                table = table.filter(pc.is_in(table["subject_id"], patients))
            else:
                table = table[: read(scratch / "tables" / ids[3] / f"{name}.csv").num_rows]
            csv.write_csv(table, out / f"{name}.csv")

    def build_all(out):
        build_tasks(choice, out, ids=ids)

    def copy_all(out):
        for path in sorted(scratch.glob("tables/*/*.csv")):
            csv.write_csv(read(path), out / f"{path.parent.name}-{path.name}")

    for what, sides in (("the first task", (build_first, copy_first)), (f"{len(ids)} tasks", (build_all, copy_all))):
        ours, theirs = best_times(scratch, rounds, *sides)
        detail = f"hab {ours:.2f} s, PyArrow {theirs:.2f} s"
        report(f"building {what}, in times reading and writing the tables", ours / theirs, at_most=3, detail=detail)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *map(int, sys.argv[1:]))
    finish()
