"""Writing cases as task folders: atomically, and never over files that hab did not write."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import attrs

import hab
from hab.cli import Choice
from hab.files import build_folder, is_private, lock_folder, make_private, read_text
from hab.files.sources import is_sample
from hab.privacy import is_restricted, is_restricted_path

#: Takes a label and a total, and yields a function that advances the progress bar.
type ShowProgress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

#: In a user's instruction, this stands for each task's own.
OWN_INSTRUCTION = "{{task_instruction}}"
#: Lists the files that a build wrote. A later build may replace only those.
_MANIFEST = ".hab-files"
_TASK_NAME = re.compile(r"\w[\w.+-]{0,199}")


def no_progress(_label: str, _total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _: None)


def reworded(own: str, given: str | None) -> str:
    """A task's instruction under `--instruction`."""
    return own if given is None else given.replace(OWN_INSTRUCTION, own)


def read_instruction(path: Path | None) -> str | None:
    text = None if path is None else read_text(path, max_bytes=1 << 20)
    if text is not None and not text.strip():
        raise hab.HabError(f"{path} is empty.", "Write the instruction in it, or leave out --instruction.")
    return text


def names_restricted(choice: Choice) -> bool:
    """Whether any of the user's sources is restricted, in whatever suite."""
    if any(source.restricted for source in _installed(choice.selection)):
        return True
    return any(map(is_restricted_path, _paths(choice.selection))) and not choice.suite.is_published(choice.selection)


def _installed(selection: hab.Selection) -> list[hab.Source]:
    return [source for source in hab.registry().sources() if source.name in selection.sources]


def _paths(selection: hab.Selection) -> list[Path]:
    names = set(selection.sources) - {"sample", *(source.name for source in _installed(selection))}
    return [path for name in sorted(names) if (path := Path(name).expanduser()).exists()]


def _with_restricted(cases: Iterable[hab.Case | hab.Task], selection: hab.Selection) -> Iterator[hab.Case | hab.Task]:
    """Unless it says otherwise, a case is restricted if any of the user's folders or files is."""
    paths, published = _paths(selection), {source.dataset or source.name for source in _installed(selection)}
    mark = {"restricted": any(map(is_restricted_path, paths))}
    for case in cases:
        is_users = paths and not is_sample(case.metadata) and case.metadata.get("dataset") not in published
        yield attrs.evolve(case, metadata={**mark, **case.metadata}) if is_users else case


def build_tasks(
    choice: Choice,
    out: Path,
    *,
    ids: Sequence[str] | None = None,
    instruction: str | None = None,
    show: ShowProgress = no_progress,
) -> list[hab.Task]:
    """Build the chosen tasks (or just `ids`) in `out`, as Harbor's task directories."""
    written = write_tasks(choice, out, ids=ids, instruction=instruction, show=show)
    return [each if isinstance(each, hab.Task) else hab.Task.load(each) for each in written]


def write_tasks(
    choice: Choice,
    out: Path,
    *,
    ids: Sequence[str] | None = None,
    instruction: str | None = None,
    renderer: str = "harbor",
    show: ShowProgress = no_progress,
) -> Iterator[Path | hab.Task]:
    """Yield each folder as it is written, or the task itself where it runs in place."""
    writer = hab.registry().renderer(renderer)
    ids = [listing.id for listing in choice.listings()] if ids is None else ids
    for task_id in ids:
        if not _TASK_NAME.fullmatch(task_id):
            raise hab.HabError(f"{task_id!r} cannot name a task's folder.", "Use letters, digits, '_', '-' and '.'.")
        _check_replaceable(out / task_id)
    if out.exists() and not out.is_dir():
        raise hab.HabError(f"{out} is a file.", "Give --out a folder.")
    choice.suite.fetch(choice.selection, ids)
    out.mkdir(parents=True, exist_ok=True)
    with lock_folder(out, "Another hab is building there."), show("Building", len(ids)) as advance:
        for leftover in out.glob(".*.????????.part"):  # Left by a killed build.
            shutil.rmtree(leftover, ignore_errors=True)
        for case in _with_restricted(choice.suite.cases(choice.selection, ids), choice.selection):
            if isinstance(case, hab.Case):
                yield write_case(attrs.evolve(case, instruction=reworded(case.instruction, instruction)), writer, out)
            elif instruction is None:
                yield case
            else:
                raise hab.HabError(f"{case.id} runs in place, with its own instruction.", "Leave out --instruction.")
            advance(1)


def write_case(case: hab.Case, renderer: hab.Renderer, out: Path) -> Path:
    if restricted := is_restricted(case.metadata):
        _make_listing_private(out)
    with build_folder(out / case.id, replace=True) as draft:
        if restricted:
            make_private(draft)
        renderer.render(case, draft)
        (draft / _MANIFEST).write_text("".join(f"{name}\n" for name in sorted(_files(draft))), encoding="utf-8")
    return out / case.id


def _make_listing_private(out: Path) -> None:
    """A task's name may be a patient's, so the folder that lists the tasks is private too."""
    if is_private(out):
        return
    if others := [path.name for path in out.glob("[!.]*") if not (path / _MANIFEST).is_file()]:
        cause = f"Restricted tasks need a folder that only you can read, and {out} also holds {min(others)}."
        raise hab.HabError(cause, "Give --out a new folder.")
    make_private(out)


def _check_replaceable(folder: Path) -> None:
    if not folder.exists() and not folder.is_symlink():
        return
    fix = "Move it away, or give another --out."
    if folder.is_symlink() or not (folder / _MANIFEST).is_file():
        raise hab.HabError(f"{folder} exists, and no build wrote it.", fix)
    if added := _files(folder) - set((folder / _MANIFEST).read_text(encoding="utf-8").splitlines()):
        raise hab.HabError(f"{folder} holds {min(added)}, which no build wrote.", fix)


def _files(folder: Path) -> set[str]:
    return {
        (parent / name).relative_to(folder).as_posix()
        for parent, _, names in folder.walk()
        for name in names
        if name not in (_MANIFEST, ".DS_Store") and parent.name != "__pycache__"
    }
