"""The dataset card: a README.md whose header tells Hugging Face `datasets` how to load the folder."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import yaml

import hab
from hab.terminal import count, printable
from hab_analysis.export.chats import BYTES_PER_TOKEN
from hab_analysis.export.selection import REASONS, digest
from hab_analysis.export.summary import DEFAULT_MAX_LENGTH, ExportSummary
from hab_analysis.results.formatting import markdown_table


def render(summary: ExportSummary, sha256: Mapping[str, str]) -> str:
    header = yaml.safe_dump(_header(summary, sha256), sort_keys=False)
    sections = (
        _introduction(summary),
        _training(summary),
        summary.format.card_blocks(summary),
        _counts(summary),
        _provenance(summary, sha256),
    )
    return f"---\n{header}---\n\n" + "\n\n".join(block for section in sections for block in section) + "\n"


def _header(summary: ExportSummary, sha256: Mapping[str, str]) -> hab.Json:
    files = {"default": list(map(summary.data_file, summary.splits))}
    types = {"default": summary.format.types, "labels": summary.format.label_types}
    if types["labels"]:
        files["labels"] = list(map(summary.labels_file, summary.splits))
    header = {
        "pretty_name": f"HealthAgentBench trajectories ({summary.format.options.format})",
        "tags": ["medical", "agents"],
        "configs": [
            {
                "config_name": config,
                # `datasets` caches by the folder's name and this header, and would serve an earlier export's rows.
                "description": f"Contents {digest([sha256[path] for path in paths])}",
                "data_files": [
                    {"split": split, "path": path} for split, path in zip(summary.splits, paths, strict=True)
                ],
            }
            for config, paths in files.items()
        ],
        "dataset_info": [{"config_name": config, "features": _fields(each)} for config, each in types.items() if each],
    }
    return {key: value for key, value in header.items() if value}


def _fields(types: hab.Json) -> list[hab.Json]:
    def described(kind: Any) -> hab.Json:
        if isinstance(kind, list):
            return {"list": kind[0]}
        return {"struct": _fields(kind)} if isinstance(kind, dict) else {"dtype": kind}

    return [{"name": name, **described(kind)} for name, kind in types.items()]


def _introduction(summary: ExportSummary) -> Iterator[str]:
    options = summary.format.options
    yield f"# HealthAgentBench trajectories ({' for '.join(filter(None, (options.format, options.dialect)))})"
    yield (
        f"{count(summary.n_exported, 'attempt')} at health tasks, written by `hab export`. Agents wrote the "
        "trajectories, and the tasks' scorers gave the labels. Nothing here is medical advice."
    )
    for warning in summary.warnings():
        yield f"> **Warning.** {plain(warning)}"
    if restricted := summary.flagged["restricted"]:
        yield f"> **Warning.** Restricted data is quoted in {count(restricted, 'attempt')}. Follow its terms of use."
    yield f"{summary.format.description} No label is part of any message."
    yield '```python\nfrom datasets import load_dataset\n\ndataset = load_dataset("PATH/TO/THIS/FOLDER")\n```'
    if summary.n_images:
        yield (
            f"Rows name {count(summary.n_images, 'image')} by a path from this folder. Each is stored once, and "
            '`load_dataset("imagefolder", data_dir="PATH/TO/THIS/FOLDER/images")` loads them all.'
        )
    if events := summary.provenance["gt_event"]:
        yield "`gt_event_identified` is true for a **wrong** answer. In these tasks it means:"
        yield "\n".join(f"- {plain(event)}" for event in sorted(events))


def _training(summary: ExportSummary) -> Iterator[str]:
    if not (tokens := summary.tokens):
        return
    options = summary.format.options
    template = _template_name(options.chat_template)
    yield "## Training"
    yield table(("Median tokens in a row", "95th percentile", "Longest"), [list(tokens.values())])
    if summary.counts_tokens:
        yield f"The tokenizer and chat template of {template} gave these lengths."
    else:
        yield f"These are estimates, at {BYTES_PER_TOKEN} bytes a token. `--chat-template MODEL` counts them."
    # An estimate may be low, and no count includes the tokens of images.
    is_exact = summary.counts_tokens and not summary.n_images
    max_length = (tokens["max"] // DEFAULT_MAX_LENGTH + 1) * DEFAULT_MAX_LENGTH if is_exact else None
    if settings := summary.format.trainer_settings(max_length):
        n_longer = sum(n for length, n in summary.lengths.items() if length > DEFAULT_MAX_LENGTH)
        yield (
            f"By default TRL cuts a row at {DEFAULT_MAX_LENGTH:,} tokens, which would truncate "
            f"{count(n_longer, 'row')} here. With these settings it keeps every row whole, and learns only from what "
            "the model wrote:"
        )
        yield f"```python\n{settings}\n```"
    if summary.unrendered:
        outcome = "are still in this dataset" if options.keep_unrendered else "are left out"
        subject = f"The chat template of {template}" if options.chat_template else "Many chat templates"
        yield f"{subject} cannot render these whole. They {outcome}."
        yield table(("Problem", "Rows"), summary.unrendered.most_common())


def _template_name(given: str | None) -> str:
    """A card is published, so it does not give a local path."""
    path = Path(given or "").expanduser()
    return plain(path.resolve().name if path.exists() else given)


def _counts(summary: ExportSummary) -> Iterator[str]:
    options = summary.format.options
    yield "## Counts"
    yield table(("Split", "Rows", "Patients"), ((s, summary.rows[s], len(summary.subjects[s])) for s in summary.splits))
    yield (
        f"A hash of the patient's id decides the split, with a test fraction of {options.test_fraction:g}. "
        "No patient is in both splits, here or in any other export with that fraction."
    )
    yield table(
        ("Suite", "Harness or variant", "Model", "Passed", "Failed", "No pass mark"),
        ((*agent, counts[True], counts[False], counts[None]) for agent, counts in sorted(summary.verdicts.items())),
    )
    if summary.causes:
        yield table(("Cause of a miss", "Attempts"), sorted(summary.causes.items()))
    for key, column in summary.format.labels.columns.items():
        if column.kind == "count" and summary.flagged[key]:
            yield f"{summary.flagged[key]} of the attempts have the label {plain(key)} set."
    if hidden := summary.flagged["hidden_outputs"]:
        yield (
            f"{hidden} of the attempts had old tool outputs dropped from the model's context, and their record lacks "
            "the text that replaced them. From `hidden_from_step` on, the text here holds more than the model saw."
        )
    if summary.provenance["sampling"] - {"fixed"}:
        yield "Some runs sampled by outcome, as to a quota, so the share of passes does not estimate a pass rate."
    yield "## Left out"
    yield f"{summary.n_read - summary.n_exported} of the {summary.n_read} attempts that were read."
    if summary.reasons:
        yield table(("Reason", "Attempts", "Meaning"), ((r, n, REASONS[r]) for r, n in summary.reasons.items()))


def _provenance(summary: ExportSummary, sha256: Mapping[str, str]) -> Iterator[str]:
    filters = {name: value for name, value in summary.filters.items() if value not in (None, ()) and value is not False}
    cautions = [key for key, column in summary.format.labels.columns.items() if column.kind == "caution"]
    yield "## Provenance"
    yield "\n".join(
        f"- {title}: {_listed(values) or 'none'}"
        for title, values in (
            ("Runs", summary.provenance["run_id"]),
            ("Versions of hab", summary.provenance["hab_version"]),
            *((f"Values of {plain(key)}", summary.provenance[key]) for key in cautions),
            ("Judges", summary.provenance["judge"]),
            ("Filters", [f"{name} = {value}" for name, value in filters.items()]),
        )
    )
    yield "## Credit and licences"
    yield table(("Data", "Address", "Licence", "Credit"), map(attrs.astuple, sorted(summary.credits)))
    yield "Each model provider's terms apply to that model's output."
    yield "## Checksums"
    yield "SHA-256, as `sha256sum --check` reads it:"
    # A folder may hold thousands of images or transcripts, whose checksums are only in manifest.json.
    folders = tuple(f"{name}/" for name in ("images", *summary.splits))
    lines = (f"{checksum}  {name}\n" for name, checksum in sha256.items() if not name.startswith(folders))
    yield f"```\n{''.join(lines)}```"


def table(header: Sequence[str], body: Iterable[Sequence[object]]) -> str:
    return markdown_table(header, ([plain(cell) for cell in row] for row in body))


def _listed(values: Iterable[str]) -> str:
    return "; ".join(map(plain, sorted(values)))


def plain(value: object) -> str:
    """Text from a record, as Markdown that shows just that text. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b", r"\\\g<0>", printable(" ".join(str(value).split())))
