"""Getting one whole file, checked."""

import hashlib
import re
from pathlib import Path

import hab
from hab.files.downloads.host import MIRROR_FIX, Damaged, Host, locate, persist, read_body, shown, with_host

MAX_BYTES = 512 << 20
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html|head|body)", re.IGNORECASE)


def get_whole(url: str, sha256: str | None) -> bytes:
    place = locate(url)
    wrong: list[str] = []

    async def attempt(host: Host) -> bytes:
        data = await _read(host, place)
        if len(data) > MAX_BYTES:
            raise hab.HabError(f"{shown(place)} is over the limit of {MAX_BYTES >> 20} MiB.", MIRROR_FIX)
        digest = hashlib.sha256(data).hexdigest()
        if digest == sha256:
            return data
        if not data or _WEB_PAGE.match(data):
            raise Damaged("it is a web page, not the file" if data else "it is empty")
        if sha256 is None:
            return data
        wrong.append(digest)
        # Damage on the way differs from try to try. The same wrong bytes again and again are another file.
        if wrong.count(digest) == 4:
            raise hab.HabError(f"{shown(place)} has the SHA-256 checksum {digest}, not {sha256}.", MIRROR_FIX)
        raise Damaged("its checksum is wrong")

    return with_host(lambda host: persist(place, lambda: attempt(host)))


async def _read(host: Host, place: str | Path) -> bytes:
    if isinstance(place, Path):
        with place.open("rb") as file:
            return file.read(min(place.stat().st_size, MAX_BYTES) + 1)
    async with host.get(place) as response:
        return await read_body(response, MAX_BYTES + 1)
