"""Storing the contents that a sandbox sends: without keys, once each, and up to the limit."""

import hashlib
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import attrs

import hab
from hab.files import load_json
from hab.record.checkpoints import MAX_BYTES, MAX_FILE_BYTES, PIECE_BYTES, Archive, File


class Store:
    """One attempt's archive. Its methods block, and any thread may call them."""

    def __init__(self, path: Path) -> None:
        self._archive = Archive(path)
        self._hashes: set[str] = set()
        self._room = MAX_BYTES
        self._lock = threading.Lock()
        #: The attempt's gateway token and address.
        self.gateway: set[bytes] = set()
        #: The paths of the files that hold one of those, or a key.
        self.connected: set[str] = set()

    def receive(self, entries: Mapping[str, hab.Json | None], contents: IO[bytes]) -> dict[str, File | None]:
        """The files that a sandbox described. Their contents follow one another in `contents`."""
        files: dict[str, File | None] = {}
        for path, entry in entries.items():
            self.connected.discard(path)
            files[path] = file = None if entry is None else load_json({**entry, "pieces": None}, File)
            if file and entry and "sent" in entry:
                if not 0 <= entry["sent"] <= MAX_FILE_BYTES:
                    raise ValueError("a file is larger than was asked for")
                files[path] = self._keep(path, file, contents.read(entry["sent"]))
        return files

    def copy(self, source: Archive, files: Iterable[File]) -> None:
        """Take these files' pieces from another attempt."""
        if new := list({piece: None for file in files for piece in file.pieces or () if piece not in self._hashes}):
            for sha256, data in zip(new, source.read(new), strict=True):
                self._add({sha256: data})

    def add(self, data: bytes) -> tuple[str, ...] | None:
        """Store bytes that have been redacted. Returns the hashes of their pieces, or None past a limit."""
        pieces = [data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES)]
        hashes = tuple(hashlib.sha256(piece).hexdigest() for piece in pieces)
        new = {sha256: piece for sha256, piece in zip(hashes, pieces, strict=True) if sha256 not in self._hashes}
        if len(data) > MAX_FILE_BYTES or sum(map(len, new.values())) > max(self._room, 0):
            return None
        self._add(new)
        return hashes

    def _keep(self, path: str, file: File, sent: bytes) -> File:
        data = hab.redact(sent)
        if data != sent or any(part in data for part in tuple(self.gateway)):
            self.connected.add(path)
        return attrs.evolve(file, size=len(data), pieces=self.add(data), is_redacted=data != sent)

    def _add(self, pieces: Mapping[str, bytes]) -> None:
        with self._lock:
            if pieces:
                self._archive.add(pieces.items())
                self._hashes.update(pieces)
                self._room -= sum(map(len, pieces.values()))
