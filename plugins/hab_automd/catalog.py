"""Listing the Auto-MD tasks in a selection, and getting each task's package."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from attrs import frozen

import hab
from hab.files.downloads import Download
from hab.files.sources import by_name, files_in, slug, source_paths
from hab_automd.cohorts import BENCHMARK_FACTS, COHORTS, TABLE_URLS
from hab_automd.packages import Package, is_package, read_package

_SAMPLE = Path(__file__).parent / "task" / "sample"


@frozen
class Packaged:
    """A folder with `public/` and `private/`."""

    name: str
    folder: Path

    def fetch(self) -> None:
        return

    def package(self) -> Package:
        terms = COHORTS[self.name].facts if self.name in COHORTS else {"licence": "That of the package's data"}
        return read_package(self.folder, {**BENCHMARK_FACTS, **terms})


@frozen
class FromTables:
    """A task that is built from the user's source tables."""

    name: str
    tables: Mapping[str, Path]
    test_rows: Path | None = None

    def fetch(self) -> None:
        return

    def package(self) -> Package:
        from hab_automd.survival_tasks import build

        return build(self.name, self.tables, self.test_rows)


@frozen
class Published:
    """A task that is built from downloaded tables. The tables are verified by their values, not their bytes."""

    name: str

    def fetch(self) -> dict[str, Path]:
        return {table: Download(TABLE_URLS[table]).path() for table in COHORTS[self.name].tables}

    def package(self) -> Package:
        tables = self.fetch()
        try:
            package = FromTables(self.name, tables).package()
            if not package.metadata["as_published"]:
                cause = f"The tables downloaded for {self.name} do not give the published task."
                raise hab.HabError(cause, "Check HAB_MIRROR, or give a folder with the tables as --source.")
        except hab.HabError:
            for path in tables.values():
                path.unlink(missing_ok=True)
            raise
        return package


type Entry = Packaged | FromTables | Published


def catalog(selection: hab.Selection) -> dict[str, Entry]:
    """The tasks by id. This only lists folders, and reads no table."""
    paths = source_paths(selection, _SAMPLE)
    if not paths:
        return {f"automd_{name}": Published(name) for name, cohort in COHORTS.items() if cohort.sha256}
    return by_name((f"automd_{slug(entry.name)}", str(path), entry) for path in paths for entry in _entries(path))


def _entries(path: Path) -> list[Entry]:
    if is_package(path):
        return [Packaged(path.resolve().name, path)]
    folders = sorted(path.iterdir()) if path.is_dir() else []
    packages: list[Entry] = [Packaged(folder.name, folder) for folder in folders if is_package(folder)]
    taken = {package.name for package in packages}
    if entries := packages + [entry for entry in _from_tables(path) if entry.name not in taken]:
        return entries
    wanted = ", ".join(f"{table}.csv" for table in TABLE_URLS)
    raise hab.HabError(f"{path} has no Auto-MD task.", f"Give packages with public/ and private/, or any of {wanted}.")


def _from_tables(path: Path) -> Iterator[FromTables]:
    present = {file.name.lower(): file for file in files_in(path, ".csv", ".h5")}
    for name, cohort in COHORTS.items():
        tables = {
            table: file
            for table in cohort.tables
            if (file := present.get(f"{table}.csv") or present.get(Path(TABLE_URLS.get(table, "")).name.lower()))
        }
        if len(tables) == len(cohort.tables) and (cohort.sha256 or path == _SAMPLE):
            yield FromTables(name, tables, present.get("test_rows.csv"))
