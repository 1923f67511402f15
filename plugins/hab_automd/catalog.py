"""Listing the Auto-MD tasks in a selection, and getting each task's package."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from attrs import evolve, field, frozen

import hab
from hab.files.downloads import Download
from hab.files.releases import Release
from hab.files.sources import SAMPLE_FACTS, by_name, files_in, slug, source_paths
from hab_automd.cohorts import BENCHMARK_FACTS, COHORTS, TABLE_URLS
from hab_automd.packages import Package, is_package, read_package
from hab_automd.releases import DIABETES_TABLE, PHYSIONET2012, UCI_DIABETES, diabetes_text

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


@frozen
class FromRelease:
    """A yes-or-no task that is built from a publisher's files: those in `source`, or else downloaded ones."""

    name: str
    release: Release = field(eq=False)
    source: Path | None = None
    #: The metric that the description of a readmission task asks for.
    asked_for: str = "auroc"

    def fetch(self) -> None:
        if self.source is None:
            self.release.open_path(None)

    def is_published(self) -> bool:
        return self.source != _SAMPLE and self.release.open_path(self.source).is_published

    def package(self) -> Package:
        from hab_automd import binary_tasks, physionet2012, samples

        if self.source == _SAMPLE:
            if self.release is PHYSIONET2012:
                return binary_tasks.icu_deaths(physionet2012.sample_stays(), SAMPLE_FACTS)
            return binary_tasks.readmissions(_SAMPLE, samples.encounters(), self.asked_for, SAMPLE_FACTS)
        data = self.release.open_path(self.source)
        if self.release is PHYSIONET2012:
            return binary_tasks.icu_deaths(physionet2012.read_stays(data.paths), data.facts)
        table = data.paths[DIABETES_TABLE]
        return binary_tasks.readmissions(table, diabetes_text(table), self.asked_for, data.facts)


type Entry = Packaged | FromTables | Published | FromRelease

_FROM_RELEASES = (
    FromRelease("uci_diabetes", UCI_DIABETES),
    FromRelease("uci_diabetes_brier", UCI_DIABETES, asked_for="brier"),
    FromRelease("uci_diabetes_ece", UCI_DIABETES, asked_for="auroc_and_ece"),
    FromRelease("physionet2012", PHYSIONET2012),
)


def catalog(selection: hab.Selection) -> dict[str, Entry]:
    """The tasks by id. This only lists folders, and reads no table."""
    paths = source_paths(selection, _SAMPLE)
    if not paths:
        survival = (Published(name) for name, cohort in COHORTS.items() if cohort.sha256)
        return {f"automd_{entry.name}": entry for entry in chain[Entry](survival, _FROM_RELEASES)}
    return by_name((f"automd_{slug(entry.name)}", str(path), entry) for path in paths for entry in _entries(path))


def _entries(path: Path) -> list[Entry]:
    if is_package(path):
        return [Packaged(path.resolve().name, path)]
    folders = sorted(path.iterdir()) if path.is_dir() else []
    packages: list[Entry] = [Packaged(folder.name, folder) for folder in folders if is_package(folder)]
    taken = {package.name for package in packages}
    built = chain[Entry](_from_tables(path), _from_releases(path))
    if entries := packages + [entry for entry in built if entry.name not in taken]:
        return entries
    wanted = ", ".join([*(f"{table}.csv" for table in TABLE_URLS), DIABETES_TABLE])
    fix = f"Give packages with public/ and private/, the sets and outcomes of PhysioNet 2012, or any of {wanted}."
    raise hab.HabError(f"{path} has no Auto-MD task.", fix)


def _from_releases(path: Path) -> Iterator[FromRelease]:
    """One file of a release is enough to list its tasks, so that building them can name the files that are missing."""
    if path == _SAMPLE:
        yield FromRelease("sample_readmissions", UCI_DIABETES, path)
        yield FromRelease("sample_icu_deaths", PHYSIONET2012, path)
    for entry in _FROM_RELEASES:
        is_the_file = any(
            path.name in (name, f"{name}.gz", *file.other_names) for name, file in entry.release.files.items()
        )
        if (is_the_file and path.is_file()) or any(entry.release.find(path, name) for name in entry.release.files):
            yield evolve(entry, source=path)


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
