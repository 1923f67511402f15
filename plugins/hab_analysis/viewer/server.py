"""The viewer, served on loopback, with each trajectory read when it is asked for."""

import contextlib
import getpass
import re
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

from attrs import asdict, frozen

import hab
from hab.files import is_locked, load_json
from hab.record import labels, marks
from hab.record.query import with_related
from hab_analysis.detect import predictions
from hab_analysis.viewer.contents import Scope, ViewedRuns
from hab_analysis.viewer.page import embeddable, page_end, page_start
from hab_analysis.viewer.page_data import PARTS, annotations, overview
from hab_analysis.viewer.results_data import results

#: Status, content type and body. An iterator's chunks are sent as they are produced.
type _Response = tuple[HTTPStatus, str, bytes | Iterator[bytes]]

_DEFAULT_PORT = 8642
# Against DNS rebinding: a site can point its name at 127.0.0.1, but cannot make a browser send these as the Host.
# Any port is accepted, since an SSH tunnel may use another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_REFUSAL = "Open the whole address that hab view printed, with its last slash. Its token is new at each start."
#: Room for the longest note and the one that it replaces, however JSON escapes them.
_MAX_BODY_BYTES = 25 * marks.MAX_NOTE_CHARS


@frozen
class _Note:
    """What the page posts. The server sets the author. `replaces` is the text that the reader started from."""

    step: int
    note: str
    replaces: str = ""


class Viewer(socketserver.ThreadingTCPServer):
    """The server. It reads the ledgers again only when a run has changed."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, scope: Scope, port: int, author: str) -> None:
        self._scope, self._author = scope, author
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1)
        self._read_at = ""
        #: Starts every path. A cookie would also be sent to other users' servers, since cookies ignore the port.
        self.token = secrets.token_hex(16)
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"

    def stamps(self) -> tuple[str, str]:
        """Two change stamps: one for the runs with their labels and predictions, and one for the marks."""
        runs = with_related(self._scope.runs)
        files = [run.path / name for run in runs for name in ("attempts.jsonl", labels.FOLDER)]
        files += [path for run in runs for path in sorted((run.path / predictions.FOLDER).glob("*"))]
        record = f"{_stamp(files)} {[is_locked(run.path) for run in self._scope.runs]}"
        return record, _stamp(path for run in runs for path in sorted((run.path / marks.FOLDER).glob("*.json")))

    def refresh(self, stamp: str) -> None:
        """Read the runs. Statistics are computed in the background, while the browser starts or loads the page."""
        self.contents, self._read_at = ViewedRuns(self._scope), stamp
        self._overview, self._results = (self._worker.submit(make, self.contents) for make in (overview, results))

    def page_data(self) -> tuple[hab.Json, Future[hab.Json]]:
        """The current overview of the runs, which may still be growing, and their pending results."""
        with self._lock:
            stamps = self.stamps()
            if stamps[0] != self._read_at or self._overview.exception():
                self.refresh(stamps[0])
            data = {**self._overview.result(), **annotations(self.contents)}
            data |= {"stamp": " ".join(stamps), "author": self._author, "maxNoteChars": marks.MAX_NOTE_CHARS}
            return data, self._results

    def mark(self, attempt_id: str, posted: _Note) -> list[hab.Json]:
        """Store a mark, and return all the attempt's marks."""
        entry = self.contents.by_id[attempt_id]
        trajectory = entry.run.trajectory(entry.attempt)
        if posted.step not in range(1, len(trajectory.turns if trajectory else ()) + 1):
            raise hab.HabError(f"The attempt has no step {posted.step}.")
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        mark = marks.Mark(int(posted.step), posted.note.rstrip(), self._author, now)
        marks.store_mark(entry.run, attempt_id, mark, posted.replaces)
        return list(map(asdict, marks.read_marks(entry.run, attempt_id)))


@contextlib.contextmanager
def open_viewer(scope: Scope, port: int | None, author: str | None = None) -> Iterator[Viewer]:
    with _listen(scope, port, (author or "").strip() or _login_name()) as viewer:
        viewer.refresh(viewer.stamps()[0])
        yield viewer


def _listen(scope: Scope, port: int | None, author: str) -> Viewer:
    if port is None:
        with contextlib.suppress(OSError):
            return Viewer(scope, _DEFAULT_PORT, author)
    try:
        return Viewer(scope, port or 0, author)
    except OSError as error:
        raise hab.HabError(f"Cannot listen on port {port}: {error.strerror}.", "Choose another --port.") from error


class _Handler(BaseHTTPRequestHandler):
    """Under `/TOKEN/`, serves the page, `stamp`, `overview` and parts such as `attempts/ID`, and accepts `marks/ID`."""

    server: Viewer
    timeout = 30

    def do_GET(self) -> None:
        self._respond(self._get)

    def do_POST(self) -> None:
        self._respond(self._post)

    def log_message(self, format: str, *args: object) -> None:
        return

    def _respond(self, answer: Callable[[str, str], _Response]) -> None:
        token, slash, route = self.path.partition("?")[0].removeprefix("/").partition("/")
        name, _, key = route.partition("/")
        has_token = slash and secrets.compare_digest(token.encode(), self.server.token.encode())
        try:
            if has_token and _LOOPBACK.fullmatch(self.headers.get("Host", "")):
                status, kind, body = answer(name, unquote(key))
            else:
                status, kind, body = _text(HTTPStatus.FORBIDDEN, _REFUSAL)
        except (hab.HabError, OSError) as error:
            status, kind, body = _text(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8"}
        if isinstance(body, bytes):
            headers["Content-Length"], body = str(len(body)), iter([body])
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for header, value in headers.items():
                self.send_header(header, value)
            self.end_headers()
            self.wfile.writelines(body)

    def _get(self, name: str, key: str) -> _Response:
        if not name:
            return HTTPStatus.OK, "text/html", _page(*self.server.page_data())
        if name == "stamp":
            return _text(HTTPStatus.OK, " ".join(self.server.stamps()))
        if name == "overview":
            data, later = self.server.page_data()
            return _json({**data, **later.result()})
        if (read := PARTS.get(name.removesuffix("s"))) and (part := read(self.server.contents, key)):
            return _json(part)
        return _text(HTTPStatus.NOT_FOUND, "There is no such page or attempt.")

    def _post(self, name: str, key: str) -> _Response:
        # Any site can make a browser post to this address, but the browser then sends that site as the Origin.
        if self.headers.get("Origin") != f"http://{self.headers['Host']}":
            return _text(HTTPStatus.FORBIDDEN, "Only the viewer's own page may save a mark.")
        if name != "marks" or key not in self.server.contents.by_id or not self.server.contents.scope.has_text:
            return _text(HTTPStatus.NOT_FOUND, "There is no such attempt to mark.")
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _MAX_BODY_BYTES:
            return _text(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"Send a length of at most {_MAX_BODY_BYTES:,} bytes.")
        try:
            return _json(self.server.mark(key, load_json(self.rfile.read(int(length)), _Note)))
        except (ValueError, hab.HabError) as error:
            return _text(HTTPStatus.BAD_REQUEST, str(error))


def _page(data: hab.Json, later: Future[hab.Json]) -> Iterator[bytes]:
    yield page_start(data, served=True)
    # The status is already sent, so a failure can only be reported in the page.
    failure = later.exception()
    yield page_end({"failure": f"The results cannot be computed: {failure!r}"} if failure else later.result())


def _text(status: HTTPStatus, text: str) -> _Response:
    return status, "text/plain", text.encode(errors="replace")


def _json(value: object) -> _Response:
    return HTTPStatus.OK, "application/json", embeddable(value).encode()


def _stamp(paths: Iterable[Path]) -> str:
    stats = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # Another server may remove a file of marks at any time.
            stats.append(path.stat())
    return str(hash(tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats)))


def _login_name() -> str:
    """A container's user may have none."""
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return "anonymous"
