"""Finding out why an agent's program broke: the package that it lacked, or the host that it could not reach."""

import re
from collections.abc import Sequence

from attrs import frozen

#: Each line is a HOST:PORT that a program looked up or could not connect to. Most clients' errors do not name it.
HOSTS_FILE = "/tmp/hab-hosts"
_WATCH_PYTHON = f"""\
import os, sys

def note(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and all(address[:2]):
            try:
                with open("{HOSTS_FILE}", "a") as file:
                    file.write("%s:%s\\n" % (os.fsdecode(address[0]), address[1]))
            except (OSError, TypeError, ValueError):
                pass

sys.addaudithook(note)
"""
#: Files for a folder of Python packages, which make every process that uses it write to `HOSTS_FILE`.
WATCH_PYTHON = {"_hab_hosts.py": _WATCH_PYTHON, "_hab_hosts.pth": "import _hab_hosts\n"}
WATCH_NODE = f"""\
require("diagnostics_channel").subscribe("net.client.socket", ({{ socket }}) =>
  socket.once(require("events").errorMonitor, (error) => {{
    const {{ hostname, address, port }} = error.errors?.[0] ?? error;
    try {{
      const host = hostname ?? address;
      if (host) require("fs").appendFileSync("{HOSTS_FILE}", `${{host}}:${{port ?? ""}}\\n`);
    }} catch {{}}
  }}),
);
"""

_MISSING = re.compile(
    r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^']+)'|can't open file '([^']+)'"
    r"|([\w.+-]+): command not found"
)
_UNREACHABLE = re.compile(
    r"Connect(ion)? ?Error|ConnectionRefused|ClientConnector|NameResolution|gaierror|name resolution|service not known"
    r"|Network is unreachable|Connection refused|Could not resolve host|fetch failed|E(AI_AGAIN|NOTFOUND|CONNREFUSED)",
    re.IGNORECASE,
)
_NAMED_HOST = re.compile(r"(?:Could not resolve host:|getaddrinfo E\w+) ([\w.-]+)")
_INSTALLERS = ("uv", "uvx", "poetry", "pipenv", "pdm", "pip", "pnpm", "yarn", "bun")
_IS_INSTALLED = "Its packages are installed already, so start it with plain `python`, `node` or `npm`."
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
#: The first line of an error that Python, Node, bash or curl ends on. Tracebacks indent the lines around it.
_ERROR = re.compile(r"^(?:[\w.]*(?:Error|Exception|error)\b.*|\S+: .*)$", re.MULTILINE)
_AFTER_ERROR = re.compile(r"(\s.*|\}|Node\.js v.*|Require stack:|- /.*|Did you mean .*|)")


@frozen
class Cause:
    """`names` are the package or the hosts. `is_fatal` if the program's last words were this error."""

    text: str
    names: tuple[str, ...]
    is_fatal: bool


def find_cause(output: str, tried: Sequence[str], package_fix: str) -> Cause | None:
    """`tried` are the lines of `HOSTS_FILE`, without the gateway's."""
    last = _last_error(output)
    for text, is_fatal in ((last, True), (output, False)):
        if missing := [name for groups in _MISSING.findall(text) for name in groups if name]:
            name = missing[-1].rpartition("/")[2] if missing[-1].startswith("/") else missing[-1]
            needs = f"The agent {'needs' if is_fatal else 'may need'} {name}, which is missing."
            return Cause(f"{needs} {_IS_INSTALLED if name in _INSTALLERS else package_fix}", (name,), is_fatal)
        if _UNREACHABLE.search(text) and (hosts := _hosts(tried) or _NAMED_HOST.findall(output)[-1:]):
            return _unreachable(hosts, is_fatal)
    remote = [host for host in _hosts(tried) if not host.startswith(_LOOPBACK)]
    return _unreachable(remote, False) if remote else None


def _last_error(output: str) -> str:
    """The error on which the output ends, or nothing if other text follows it."""
    lines = output.rstrip().split("\n")
    while lines and _AFTER_ERROR.fullmatch(lines[-1]):
        lines.pop()
    return lines[-1] if lines and _ERROR.fullmatch(lines[-1]) else ""


def _hosts(tried: Sequence[str]) -> list[str]:
    """The last few, without their usual ports."""
    named = (re.sub(r":(80|443|)$", "", line) for line in reversed(tried))
    return list(dict.fromkeys(named))[:3]


def _unreachable(hosts: Sequence[str], is_fatal: bool) -> Cause:
    text = f"The agent tried to reach {', '.join(hosts)}. A sealed sandbox reaches only its models, at $MODEL_URL."
    return Cause(text, tuple(re.sub(r":\d+$", "", host) for host in hosts), is_fatal)
