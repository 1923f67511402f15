"""Opening a published data set: the user's copy of it, or else a download with pinned checksums.

A copy that matches the open release is not restricted, and has its licence and credit. Any other is the user's data.
"""

import gzip
import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from attrs import field, frozen

import hab
from hab.files.downloads import Download
from hab.files.sources import SAMPLE_FACTS, source_paths
from hab.privacy import is_restricted_path


def unzipped_sha256(path: Path) -> str:
    """The SHA-256 of a file, after decompressing it if its name ends in `.gz`."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@frozen
class PublishedFile:
    """A file of an open release. It needs at least one of the two checksums."""

    url: str
    #: Of the bytes that `url` serves.
    sha256: str | None = None
    #: What `digest` gives for it. This recognises a copy that was unpacked or packed again.
    content_sha256: str | None = field(default=None, kw_only=True)
    #: It must cover everything that the suite reads from the file, or a changed copy would count as open.
    digest: Callable[[Path], str] = field(default=unzipped_sha256, kw_only=True)
    #: Other paths, of files or folders, that a copy may have. The name with or without `.gz` needs no entry.
    other_names: tuple[str, ...] = field(default=(), kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not (self.sha256 or self.content_sha256):
            raise ValueError(f"{self.url} has no checksum")

    def matches(self, path: Path) -> bool:
        try:
            if self.sha256 and path.is_file():
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() == self.sha256:
                        return True
            return self.content_sha256 is not None and self.digest(path) == self.content_sha256
        except (OSError, EOFError, zlib.error, hab.HabError):
            return False  # The suite's reader says what is wrong with the file.

    def download(self) -> Path:
        path = Download(self.url, self.sha256).path()
        if not self.sha256 and not self.matches(path):
            path.unlink(missing_ok=True)
            cause = f"The download of {self.url} does not have the published contents."
            raise hab.HabError(cause, "Check HAB_MIRROR, or give a copy as --source.")
        return path


@frozen(kw_only=True)
class DataFiles:
    """The files that a suite asked for, and the terms that go with them."""

    #: By their names in `Release.files`.
    paths: Mapping[str, Path]
    #: For the metadata of each case: `dataset`, `licence`, `restricted` and so on.
    facts: hab.Json
    is_published: bool = False
    is_sample: bool = False


@frozen(kw_only=True)
class Release:
    """An open release of a data set: its terms, and its files by their paths in the publisher's layout."""

    dataset: str
    dataset_url: str
    licence: str
    credit: str
    #: What the licence asks of whoever shares trajectories. Exports and pages show it.
    quote_warning: str = ""
    files: Mapping[str, PublishedFile]

    @property
    def facts(self) -> hab.Json:
        terms = ("dataset", "dataset_url", "licence", "credit", "quote_warning")
        return {key: value for key in terms if (value := getattr(self, key))} | {"restricted": False}

    def other_facts(self, source: Path) -> hab.Json:
        """The terms of data that only has this release's layout. It gets neither the licence nor the credit."""
        return {
            "dataset": f"Other data in the layout of {self.dataset}",
            "licence": "That of the data",
            "restricted": is_restricted_path(source),
        }

    def open(self, selection: hab.Selection, names: Iterable[str] = (), sample: Path | None = None) -> DataFiles:
        """The named files, or all, from the one `--source` or else downloaded. `--source sample` opens `sample`."""
        sources = source_paths(selection, sample)
        if len(sources) > 1:
            raise hab.HabError(f"This suite reads one copy of {self.dataset}.", "Give --source once.")
        if sample in sources:
            return DataFiles(paths=self._find(sources[0], names), facts=SAMPLE_FACTS, is_sample=True)
        return self.open_path(sources[0] if sources else None, names)

    def open_path(self, source: Path | None, names: Iterable[str] = ()) -> DataFiles:
        """The same for a folder, or for a file if one is wanted. With no `source`, the files are downloaded."""
        if source is None:
            paths = {name: self.files[name].download() for name in list(names) or self.files}
            return DataFiles(paths=paths, facts=self.facts, is_published=True)
        paths = self._find(source, names)
        # Smallest first, so that a huge data set in the same layout is told apart quickly.
        by_size = sorted(paths, key=lambda name: paths[name].stat().st_size)
        if all(self.files[name].matches(paths[name]) for name in by_size):
            return DataFiles(paths=paths, facts=self.facts, is_published=True)
        return DataFiles(paths=paths, facts=self.other_facts(source))

    def find(self, folder: Path, name: str) -> Path | None:
        """Where a folder has one of the release's files, if it does."""
        names = (name, *self.files[name].other_names)
        stems = (each.removesuffix(".gz") for each in names)
        candidates = (folder / each for each in (*names, *(stem + end for stem in stems for end in ("", ".gz"))))
        return next(filter(Path.exists, candidates), None)

    def _find(self, source: Path, names: Iterable[str]) -> dict[str, Path]:
        wanted = list(names) or list(self.files)
        if len(wanted) == 1 and source.is_file():
            return {wanted[0]: source}
        paths = {name: path for name in wanted if (path := self.find(source, name))}
        if missing := [name for name in wanted if name not in paths]:
            fix = f"Give a folder in the layout of {self.dataset} ({self.dataset_url}), or no source to download it."
            raise hab.HabError(f"{source} has no {', '.join(missing)}.", fix)
        return paths
