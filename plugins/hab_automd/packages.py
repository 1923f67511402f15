"""An Auto-MD-bench package: the files that the agent sees, and the answer key that it does not."""

import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import frozen

import hab
from hab_automd.tables import DataFile
from hab_automd.task import binary
from hab_automd.task.validate import Invalid, key_of, key_width, layout
from hab_automd.task.verify import AnswerKey

MAX_PUBLIC_BYTES = 4 << 30


@frozen
class Package:
    """One task's public files by name, its answer key, and its metadata."""

    public: Mapping[str, bytes]
    key: AnswerKey
    metadata: hab.Json

    def solution(self) -> bytes:
        """A submission with full marks on the primary metric."""
        rows = zip(self.key.keys, self._best_predictions(), strict=True)
        return as_csv(self.key.columns, ([*name, *row] for name, row in rows))

    def _best_predictions(self) -> Iterable[Sequence[object]]:
        key = self.key
        if key.grid:
            order = sorted({(duration, not event) for duration, event in key.outcomes()})
            level = {outcome: f"{rank / len(order):.7g}" for rank, outcome in enumerate(order)}
            return ([level[duration, not event]] * len(key.grid) for duration, event in key.outcomes())
        flags = [int(event) for event in key.events]
        for stay in key.stays() if key.primary == "utility" else ():
            utilities = binary.hourly_utilities([key.events[row] for row in stay])
            for row, (alarm, silence) in zip(stay, utilities, strict=True):
                flags[row] = int(alarm > silence)
        width = len(key.columns) - key_width(key.columns)
        return ([int(event), flag][:width] for event, flag in zip(key.events, flags, strict=True))


def is_package(folder: Path) -> bool:
    return (folder / "public").is_dir()


def read_package(folder: Path, metadata: hab.Json) -> Package:
    """Read a package that the benchmark's own scripts wrote. Its sample submission says what kind of task it is."""
    public = _public_files(folder)
    sample = folder / "public" / "sample_submission.csv"
    for name in ("description.md", sample.name):
        if name not in public:
            raise hab.HabError(f"The package {folder} has no public/{name}.", "Build it again.")
    try:
        columns, sample_keys = layout(public[sample.name])
    except Invalid as error:
        raise hab.HabError(f"{sample}: {error}.", "Build the package again.") from error

    parquet = folder / "private" / "test_labels.parquet"
    labels = DataFile.read(parquet if parquet.exists() else parquet.with_suffix(".csv"))
    width = key_width(columns)
    keys = [key_of(cells) for cells in zip(*(labels.text(name) for name in columns[:width]), strict=True)]
    if not keys or len(set(keys)) < len(keys) or set(keys) != set(sample_keys):
        raise hab.HabError(f"{labels.path} and {sample} do not list the same rows once each.", "Build them again.")
    if columns[width:] in (["PredictedProbability"], ["PredictedProbability", "PredictedLabel"]):
        if width == 2:
            labels.numbers("ICULOS")
        return Package(
            public, AnswerKey(columns, keys, labels.flags("SepsisLabel" if width == 2 else "label")), metadata
        )

    if columns[1:2] != ["t_000"]:
        raise hab.HabError(
            f"{sample} has columns that match no known kind of task.", "docs/reference/suites.md lists the kinds."
        )
    times = DataFile.read(sample.with_name("time_grid.csv"))
    grid = times.numbers("time")
    if list(times.text("column")) != columns[1:] or len(grid) < 2 or any(a >= b for a, b in itertools.pairwise(grid)):
        raise hab.HabError(f"{times.path} does not give ascending times for the columns of {sample}.", "Fix the file.")
    return Package(public, AnswerKey(columns, keys, labels.flags("event"), labels.times("duration"), grid), metadata)


def _public_files(folder: Path) -> dict[str, bytes]:
    public, private = folder / "public", (folder / "private").resolve()
    named = {path.relative_to(public): path for path in sorted(public.rglob("*")) if path.is_file()}
    paths = {name: path for name, path in named.items() if not any(p.startswith((".", "__")) for p in name.parts)}
    for path in paths.values():
        if path.resolve().is_relative_to(private):
            raise hab.HabError(f"{path} links into private/, which the agent must not see.", "Remove the link.")
    if sum(path.stat().st_size for path in paths.values()) > MAX_PUBLIC_BYTES:
        raise hab.HabError(f"{public} is over the limit of {MAX_PUBLIC_BYTES >> 30} GiB.", "Is it the right folder?")
    return {name.as_posix(): path.read_bytes() for name, path in paths.items()}


def as_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(itertools.chain([header], rows))
    return text.getvalue().encode()
