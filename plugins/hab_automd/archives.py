"""Reading the files of a data set from a folder or from the archive that it came in. Nothing is unpacked to disk."""

import functools
import gzip
import hashlib
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

import hab
from hab.files.text import decode_strictly

MAX_BYTES = 512 << 20
_DAMAGED = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
#: A file's path, its size, and a function that reads it.
type _Member = tuple[str, int, Callable[[], bytes]]


def texts_in(path: Path, pattern: str) -> Mapping[str, str]:
    """The texts in a folder, zip or tar archive, at any depth, by their sorted names, if those match `pattern`."""
    try:
        if path.is_dir():
            files = ((str(file), file.stat().st_size, file.read_bytes) for file in path.rglob("*") if file.is_file())
            return _matching(path, files, pattern)
        _check_size(path, path.stat().st_size)
        return _unpacked(path, path.read_bytes(), pattern)
    except _DAMAGED as error:
        raise _unreadable(path, error) from error


def text_of(path: Path) -> str:
    """The text of one file, which may be gzipped."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except _DAMAGED as error:
        raise _unreadable(path, error) from error
    _check_size(path, len(data))
    return decode_strictly(data, path)


def sha256_of(texts: Mapping[str, str]) -> str:
    """A checksum of named texts, which is the same however they were packed and whatever their line ends were."""
    digest = hashlib.sha256()
    for name, text in texts.items():
        digest.update(f"{name}\0{text.rstrip()}\0".encode())
    return digest.hexdigest()


# A copy is read once to learn whether it is the open release, and again for its rows.
@functools.lru_cache(maxsize=3)
def _unpacked(path: Path, data: bytes, pattern: str) -> Mapping[str, str]:
    if path.suffix == ".zip":
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            files = ((each.filename, each.file_size, functools.partial(zipped.read, each)) for each in zipped.filelist)
            return _matching(path, files, pattern)
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return _matching(
            path, ((each.name, each.size, file.read) for each in tar if (file := _file(tar, each))), pattern
        )


def _file(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    return tar.extractfile(member) if member.isfile() else None


def _matching(path: Path, members: Iterator[_Member], pattern: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    total = 0
    for place, size, read in members:
        _check_size(path, total := total + size)
        if re.fullmatch(pattern, name := PurePosixPath(place).name):
            if name in texts:
                raise hab.HabError(f"{path} has two files named {name}.", "Remove one of them.")
            texts[name] = decode_strictly(read(), path / name)
    return dict(sorted(texts.items()))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise hab.HabError(f"{path} holds more than the limit of {MAX_BYTES >> 20} MiB.", "Is it the right one?")


def _unreadable(path: Path, error: Exception) -> hab.HabError:
    cause = str(error).partition("\n")[0].rstrip(":")
    return hab.HabError(f"Cannot read {path}: {cause}.", "Is it the right file, and complete?")
