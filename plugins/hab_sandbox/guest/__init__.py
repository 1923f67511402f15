"""The program that runs inside a sandbox and carries out the host's requests, and its wire format.

It uses only Python 3.8's standard library, since a task's image may have nothing newer. It imports little, since it
starts twice in every attempt. The host's end is `hab_sandbox.channel`, which trusts nothing that the guest sends.
"""

from __future__ import annotations

import json
import struct

LENGTHS = struct.Struct("!II")
#: The maximum length of a body that the guest sends.
CHUNK = 1 << 16


def frame(header: dict[str, object], body: bytes = b"") -> bytes:
    """One message in either direction: two lengths, a JSON header, and a body of raw bytes."""
    encoded = json.dumps(header).encode()
    return LENGTHS.pack(len(encoded), len(body)) + encoded + body
