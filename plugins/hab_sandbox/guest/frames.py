"""The wire format in both directions: two lengths, a JSON header, and a body of raw bytes."""

from __future__ import annotations

import json
import struct

LENGTHS = struct.Struct("!II")
#: No body from the guest is longer.
CHUNK = 1 << 16


def frame(header: dict[str, object], body: bytes = b"") -> bytes:
    encoded = json.dumps(header).encode()
    return LENGTHS.pack(len(encoded), len(body)) + encoded + body
