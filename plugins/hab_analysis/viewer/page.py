"""The viewer as one HTML document, which loads nothing from anywhere else."""

import base64
import hashlib
import html
import itertools
import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from string import Template

import hab
from hab.files import write_atomic
from hab.privacy import SHARE_FLAG, is_restricted
from hab.terminal import count, progress, say
from hab_analysis.viewer.contents import Scope, ViewedRuns
from hab_analysis.viewer.embedded_pairs import embedded_pairs
from hab_analysis.viewer.page_data import PARTS, annotations, attempt_part, embedded_parts, overview
from hab_analysis.viewer.results_data import results

_SCRIPTS = (
    "basics.js",
    "address.js",
    "widgets.js",
    "tables.js",
    "printed.js",
    "plots.js",
    "grid.js",
    "studies.js",
    "results.js",
    "attempts.js",
    "search.js",
    "blocks.js",
    "steps.js",
    "column.js",
    "matches.js",
    "tree.js",
    "panel.js",
    "reader.js",
    "marks.js",
    "labels.js",
    "timeline.js",
    "trajectory.js",
    "branches.js",
    "diff.js",
    "answers.js",
    "pair.js",
    "compare.js",
    "detectors.js",
    "navigation.js",
    "app.js",
)
_STYLES = ("base.css", "tables.css", "results.css", "trajectory.css", "marks.css", "contrasts.css", "diff.css")
#: A browser takes several seconds to load a page of this size.
MAX_EMBEDDED_BYTES = 100 << 20


def page_start(data: hab.Json, *, served: bool) -> bytes:
    """The page up to the end of its script, which can start on `data` while the results are computed."""
    script, style = ("\n".join(map(_asset, names)) for names in (_SCRIPTS, _STYLES))
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'" + ("; connect-src 'self'" if served else "")
    )
    block = _block("overview", embeddable({**data, "served": served}))
    return Template(_asset("page.html")).substitute(policy=policy, style=style, data=block, script=script).encode()


def page_end(data: hab.Json, parts: Mapping[str, str] | None = None) -> bytes:
    """`parts` are `embeddable`, by `KIND-KEY`. A served page requests them instead."""
    blocks = {"results": embeddable(data), **(parts or {})}
    return "\n".join([*itertools.starmap(_block, blocks.items()), "</body>", "</html>\n"]).encode()


def embeddable(value: object) -> str:
    """JSON in which nothing can end a script element or open a comment in it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def write_page(path: Path, scope: Scope) -> None:
    """Past the size limit, trajectories are left out, starting with the least informative: rollouts and passes."""
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise hab.HabError(f"{path} exists, and is not an HTML file.", "Give --html a name that ends in .html.")
    contents, parts, size = ViewedRuns(scope), {}, 0
    contents.require_matches()
    names = sorted(contents.by_id, key=lambda name: (name in contents.related, contents.by_id[name].verdict == "pass"))
    with progress("Reading trajectories", len(names)) as advance:
        for name in names:
            text = embeddable(attempt_part(contents, name))
            size += len(text)
            if size > MAX_EMBEDDED_BYTES:
                break
            parts[f"attempt-{name}"] = text
            advance(1)
    left_out = len(names) - len(parts)
    rename = contents.codes.rename
    others = {f"{kind}-{key}": PARTS[kind](contents, key) or {} for kind, key in embedded_parts(contents)}
    details = {name.removeprefix("attempt-"): text for name, text in parts.items()}
    pairs, has_all_pairs = embedded_pairs(contents, details, others.values())
    parts |= {name: embeddable(rename(part)) for name, part in others.items()}
    parts |= {f"pair-{key}": embeddable(pair) for key, pair in pairs.items()}
    start = page_start(rename({**overview(contents), **annotations(contents)}), served=False)
    shared = [entry.attempt.metadata for name, entry in contents.by_id.items() if name not in contents.withheld]
    try:
        write_atomic(path, start + page_end(rename(results(contents)), parts), private=any(map(is_restricted, shared)))
    except OSError as error:
        raise hab.HabError(f"Cannot write {path}: {error.strerror}.", "Choose another --html.") from error
    say(f"Wrote {path}. Open it in a browser.")
    if left_out:
        say(f"The page is full, so it lacks the steps of {count(left_out, 'attempt')}. `hab view` shows all.")
    if not has_all_pairs:
        say(f"The page can show {count(len(pairs), 'pair')} of attempts side by side. `hab view` shows any pair.")
    if contents.withheld:
        held = count(len(contents.withheld), "attempt")
        say(f"The page has the results of {held} on restricted data, and no text or name. {SHARE_FLAG} adds those.")
    for terms in dict.fromkeys(metadata.get("quote_warning") for metadata in shared if scope.has_text):
        if terms:
            say(f"{terms} --no-text writes a page without them.")


def _block(name: str, text: str) -> str:
    return f'<script type="application/json" id="{html.escape(name)}">{text}</script>'


def _asset(name: str) -> str:
    return (resources.files("hab_analysis.viewer") / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
