"""Just enough of the zip format to take single records out of a remote archive.

`zipfile` makes an object of every member, which for a snapshot takes longer than fetching two tasks does.
"""

import bisect
import functools
import struct
import zlib
from collections.abc import Iterable
from typing import Self

from attrs import frozen

from hab.files.web import Retryable
from hab_matching.ids import MAX_RECORD_BYTES, trial_in

#: The end records and the longest comment that can follow them.
MAX_TAIL_BYTES = 56 + 20 + 22 + 0xFFFF
MAX_DIRECTORY_BYTES = 256 << 20
_END = struct.Struct("<4s8xLLH")
_END64 = struct.Struct("<4s36xQQ")
_LOCATOR_BYTES = 20
_ENTRY = struct.Struct("<4s6xH4xLLLHHH8xL")
_ENTRY_OUTLINE = struct.Struct("<4s16xLLHHH8xL")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_STORED = struct.Struct("<QQ?")
_IN_ZIP64_FIELD = 0xFFFFFFFF
_NAME_BYTES = len("NCT00000000.xml")
_MAX_HEADER_BYTES = _LOCAL_HEADER.size + 2 * 0xFFFF
_MALFORMED = "the zip's directory is damaged"


@frozen
class Member:
    """`span` runs from the member's header to the next member's."""

    trial: str
    span: tuple[int, int]
    method: int
    crc: int
    packed_size: int
    size: int

    def unpack(self, data: bytes) -> bytes:
        """The record, from the bytes of `span`, if its name, size and CRC are as the directory says."""
        if self.size > MAX_RECORD_BYTES:
            raise Retryable(f"{self.trial} is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
        if self.method not in (0, zlib.DEFLATED):
            raise Retryable(f"{self.trial} is packed by method {self.method}, not by deflate")
        try:
            mark, name_bytes, extra_bytes = _LOCAL_HEADER.unpack_from(data)
            name = data[_LOCAL_HEADER.size : _LOCAL_HEADER.size + name_bytes].decode("latin-1")
            if mark != b"PK\3\4" or trial_in(name) != self.trial:
                raise Retryable(f"{self.trial} is not where the zip's directory puts it")
            start = _LOCAL_HEADER.size + name_bytes + extra_bytes
            packed = data[start : start + self.packed_size]
            record = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, self.size + 1) if self.method else packed
        except (struct.error, zlib.error) as error:
            raise Retryable(f"{self.trial} does not unpack") from error
        if len(record) != self.size or zlib.crc32(record) != self.crc:
            raise Retryable(f"{self.trial} fails its CRC check")
        return record


@frozen
class Directory:
    """A zip's central directory, as it is in the file.

    The format gives it no checksum, and one wrong byte in a name would make a trial seem absent. It is `confirmed`
    once two readings have agreed on every byte.
    """

    zip_size: int
    start: int
    confirmed: bool
    entries: bytes

    def dump(self) -> bytes:
        return _STORED.pack(self.zip_size, self.start, self.confirmed) + self.entries

    @classmethod
    def load(cls, stored: bytes) -> Self:
        zip_size, start, confirmed = _STORED.unpack_from(stored)
        return cls(zip_size, start, confirmed, stored[_STORED.size :])

    def find(self, trials: Iterable[str]) -> dict[str, Member]:
        """The trials' members in this zip. Raises `Retryable` unless the entries fill the directory exactly."""
        try:
            positions, offsets = self._outline
            found = ((trial, positions.get(f"{trial}.XML".encode())) for trial in trials)
            return {trial: self._member(trial, position, offsets) for trial, position in found if position is not None}
        except (struct.error, IndexError) as error:
            raise Retryable(_MALFORMED) from error

    @functools.cached_property
    def _outline(self) -> tuple[dict[bytes, int], list[int]]:
        """Where each entry is, by its base name in capitals; and the members' offsets in order."""
        entries, capitals, unpack = self.entries, self.entries.upper(), _ENTRY_OUTLINE.unpack_from
        positions: dict[bytes, int] = {}
        offsets, position, end, header_bytes = [self.start], 0, len(entries), _ENTRY.size
        while position < end:
            mark, packed, size, name_bytes, extra_bytes, comment_bytes, offset = unpack(entries, position)
            if mark != b"PK\1\2":
                break
            name_end = position + header_bytes + name_bytes
            if name_bytes == _NAME_BYTES or entries[name_end - _NAME_BYTES - 1] in b"/\\":
                positions[capitals[name_end - _NAME_BYTES : name_end]] = position
            offsets.append(self._entry(position)[-1] if _IN_ZIP64_FIELD in (packed, size, offset) else offset)
            position = name_end + extra_bytes + comment_bytes
        if position != end:
            raise Retryable(_MALFORMED)
        return positions, sorted(offsets)

    def _member(self, trial: str, position: int, offsets: list[int]) -> Member:
        method, crc, size, packed_size, offset = self._entry(position)
        following = offsets[bisect.bisect(offsets, offset)] if offset < self.start else offset + 1
        end = min(following, offset + min(packed_size, MAX_RECORD_BYTES) + _MAX_HEADER_BYTES)
        return Member(trial, (offset, end), method, crc, packed_size, size)

    def _entry(self, position: int) -> tuple[int, int, int, int, int]:
        """An entry's method, CRC, size, packed size and offset."""
        _, method, crc, packed_size, size, name_bytes, extra_bytes, _, offset = _ENTRY.unpack_from(
            self.entries, position
        )
        name_end = position + _ENTRY.size + name_bytes
        extra = self.entries[name_end : name_end + extra_bytes]
        numbers = [size, packed_size, offset]
        if wide := [index for index, number in enumerate(numbers) if number == _IN_ZIP64_FIELD]:
            while (field := struct.unpack_from("<HH", extra))[0] != 1:
                extra = extra[4 + field[1] :]
            for index, number in zip(wide, struct.unpack_from(f"<{len(wide)}Q", extra, 4), strict=True):
                numbers[index] = number
        return method, crc, numbers[0], numbers[1], numbers[2]


def directory_span(tail: bytes, zip_size: int) -> tuple[int, int] | None:
    """Where the directory is, if these last bytes of a zip say so and it ends where they begin."""
    at = len(tail)
    while (at := tail.rfind(b"PK\5\6", 0, at)) >= 0:
        if at + _END.size > len(tail):
            continue
        at64 = at - _LOCATOR_BYTES - _END64.size
        is_zip64 = at64 >= 0 and tail.startswith(b"PK\6\6", at64)
        _, size, start, *_ = _END64.unpack_from(tail, at64) if is_zip64 else _END.unpack_from(tail, at)
        if start + size == zip_size - len(tail) + (at64 if is_zip64 else at):
            return start, start + size
    return None
