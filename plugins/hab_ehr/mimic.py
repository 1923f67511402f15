"""Reading MIMIC-IV's tables: the open demo, a folder in its layout, or the synthetic sample."""

import csv
import gzip
import zlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from attrs import evolve, frozen

import hab
from hab.files.releases import PublishedFile, Release
from hab.files.sources import SAMPLE_FACTS, source_paths
from hab_ehr import mimic_sample

#: For one table's text. The demo's largest has under 100 MiB, and the full release's has 40 GiB.
MAX_TABLE_BYTES = 512 << 20
_MAX_GZIP_BYTES = MAX_TABLE_BYTES // 4
_URL = "https://physionet.org/files/mimic-iv-demo/2.2/"
_CHARTEVENTS = "icu/chartevents.csv.gz"


def _published_files() -> dict[str, PublishedFile]:
    lines = (files("hab_ehr") / "mimic_demo_checksums.txt").read_text("utf-8").splitlines()[1:]
    return {
        name: PublishedFile(_URL + name, sha256, content_sha256=content[0] if content else None)
        for name, sha256, *content in map(str.split, lines)
    }


DEMO = Release(
    dataset="MIMIC-IV Clinical Database Demo 2.2",
    dataset_url="https://physionet.org/content/mimic-iv-demo/2.2/",
    licence="ODbL-1.0",
    credit="Johnson et al., MIMIC-IV Clinical Database Demo (version 2.2), PhysioNet.",
    quote_warning="Trajectories quote the MIMIC-IV demo. Share them under the ODbL 1.0, with its credit.",
    files=_published_files(),
)
#: Some copies of the demo lack `chartevents`, and have its numbers rebuilt from the demo's MEDS edition.
_REBUILT = "chartevents_rebuilt.csv.gz"
_DEMO_WITH_REBUILT = evolve(
    DEMO,
    credit=f"{DEMO.credit} chartevents is rebuilt from the demo's MEDS edition (van de Water et al. 2025).",
    files={
        **DEMO.files,
        _REBUILT: PublishedFile(
            _REBUILT,
            "81ec675573cafe7beb77d735747d219fb97608a0349947ad092f6b42f681d1a1",
            content_sha256="7b02c1a72a328c1cdf8bd7de47c131a321fdb3a47714dad422e036dfff39a8b3",
        ),
    },
)
_FILE_OF = {Path(name).name.removesuffix(".csv.gz"): name for name in DEMO.files}


@frozen
class Mimic:
    """One copy of the tables. `facts` has its terms, for each case's metadata. The sample has no `paths`."""

    paths: Mapping[str, Path]
    facts: hab.Json
    is_published: bool = False

    @property
    def is_sample(self) -> bool:
        return not self.paths

    def place(self, name: str) -> str:
        """A table's file, for an error message."""
        return f"The sample's {name}" if self.is_sample else str(self.paths[name])

    def table(self, name: str, needed: Sequence[str] = ()) -> pa.Table:
        """All of a table's columns, with names in lower case. Cells are the file's own text, and "" where empty."""
        data = mimic_sample.csv_files()[name] if self.is_sample else _read_bytes(self.paths[name])
        table = _parse(data, self.place(name), needed)
        # pandas saves a column of ids that has gaps as 21027282.0, which would match no other table's id.
        for at, column in enumerate(table.column_names):
            if column.endswith(("_id", "itemid")) and pc.any(pc.ends_with(table[at], ".0")).as_py():
                table = table.set_column(at, column, pc.replace_substring_regex(table[at], r"\.0$", ""))
        return table


def open_mimic(selection: hab.Selection, tables: Sequence[str]) -> Mimic:
    """The named tables, such as `labevents`, from `--source` or else downloaded. None is parsed yet."""
    if selection.sources == ("sample",) and not selection.index:
        return Mimic({}, SAMPLE_FACTS)
    release, names = DEMO, {table: _FILE_OF[table] for table in tables}
    for folder in source_paths(selection) if "chartevents" in names else ():
        if not DEMO.find(folder, _CHARTEVENTS) and _DEMO_WITH_REBUILT.find(folder, _REBUILT):
            release, names["chartevents"] = _DEMO_WITH_REBUILT, _REBUILT
    found = release.open(selection, names.values())
    for path in found.paths.values():
        if path.stat().st_size > (_MAX_GZIP_BYTES if path.suffix == ".gz" else MAX_TABLE_BYTES):
            raise _too_large(path)
    facts = {**found.facts, **({} if release is DEMO else {"chartevents": "rebuilt"})}
    return Mimic({table: found.paths[name] for table, name in names.items()}, facts, found.is_published)


def _too_large(path: Path) -> hab.HabError:
    return hab.HabError(
        f"{path} is over the limit for a table: {MAX_TABLE_BYTES >> 20} MiB, or {_MAX_GZIP_BYTES >> 20} MiB gzipped.",
        "Give a folder with the rows of a few hundred patients, in the same layout.",
    )


def _read_bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MAX_TABLE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise hab.HabError(f"Cannot read {path}: {error}.", "Copy or download it again.") from error
    if len(data) > MAX_TABLE_BYTES:
        raise _too_large(path)
    return data


def _parse(data: bytes, place: str, needed: Sequence[str]) -> pa.Table:
    fix = "Give the table as MIMIC-IV has it: UTF-8 text with commas, and the header on the first line."
    try:
        first_line = b"".join(data[: 1 << 16].splitlines()[:1]).decode("utf-8-sig")
        names = [name.strip().lower() for name in next(csv.reader([first_line]))]
        if missing := [name for name in needed if name not in names]:
            raise hab.HabError(f"{place} has no column {', '.join(missing)}.", fix)
        if repeated := [name for name in names if names.count(name) > 1]:
            raise hab.HabError(f"{place} has the column {repeated[0]!r} twice.", "Remove one of them.")
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=1),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except (pa.ArrowInvalid, UnicodeDecodeError, csv.Error) as error:
        raise hab.HabError(f"Cannot read {place}: {error}.", fix) from error
