"""An agent in a container can impersonate the guest. What it sends may fail one attempt, and uses bounded memory."""

import ast
import asyncio
import socket
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import hab
from hab_sandbox import guest
from hab_sandbox.channel import Channel
from hab_sandbox.guest import LENGTHS, frame
from hab_sandbox.guest.commands import Excerpt

VALUES = st.recursive(st.none() | st.integers(0, 2) | st.sampled_from(["out", "live"]), lambda inner: st.lists(inner))
RESULTS = st.dictionaries(st.sampled_from(["errno", "found", "broken"]), VALUES | st.booleans())
HEADERS = st.dictionaries(st.sampled_from(["id", "part", "result", "connection", "opened"]), VALUES | RESULTS)


async def get_from(impostors_reply):
    ours, theirs = socket.socketpair()
    channel = await Channel.over(ours)
    with theirs:
        theirs.sendall(impostors_reply)
        theirs.shutdown(socket.SHUT_WR)
        try:
            return await channel.get("/answer", 10)
        finally:
            channel.close()


@given(st.lists(st.builds(frame, HEADERS, st.binary(max_size=8)) | st.binary(max_size=12), max_size=5))
@example([frame({"id": 0, "part": "out"}, b"answer"), frame({"id": 0, "result": {"found": True}})])
def test_malformed_frames_give_a_bounded_reply_or_a_fault(frames):
    try:
        assert len(asyncio.run(get_from(b"".join(frames))) or b"") <= 10
    except hab.Fault as fault:
        assert fault.kind == "sandbox"


@pytest.mark.parametrize("reply", [LENGTHS.pack(2, 2**31), frame({"id": 0, "part": "out"}, b"x" * 11)])
def test_an_oversized_reply_is_refused(reply):
    with pytest.raises(hab.Fault, match="unreadable"):
        asyncio.run(get_from(reply))


def test_a_connection_to_a_port_that_was_not_exposed_is_not_made():
    with socket.create_server(("127.0.0.1", 0)) as private:
        opened = frame({"connection": 0, "opened": private.getsockname()[1]}) + frame({"connection": 0}, b"hello")
        assert asyncio.run(get_from(opened * 20 + frame({"id": 0, "result": {"found": False}}))) is None
        private.setblocking(False)
        with pytest.raises(BlockingIOError):
            private.accept()


@pytest.mark.parametrize("module", sorted(Path(guest.__file__).parent.glob("*.py")), ids=lambda path: path.name)
def test_the_guest_parses_as_python_3_8(module):
    assert ast.parse(module.read_text(), feature_version=(3, 8)).body


@given(st.lists(st.binary(max_size=20), max_size=8), st.integers(0, 50))
def test_an_excerpt_is_the_two_ends_however_the_stream_is_cut(pieces, limit):
    excerpt, whole = Excerpt(limit), b"".join(pieces)
    for piece in pieces:
        excerpt.add(piece)

    omitted = max(0, len(whole) - limit)
    marker = b"\n[... %d bytes omitted ...]\n" % omitted if omitted else b""
    assert (bytes(excerpt), excerpt.omitted) == (whole[: limit // 2] + marker + whole[limit // 2 + omitted :], omitted)
