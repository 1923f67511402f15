"""Laminar as a sink. Every command loads this module, so the upload code is imported only when needed."""

import functools
from typing import TYPE_CHECKING

import hab
from hab.terminal import say
from hab_laminar.project import KEY_VARIABLE, URL_VARIABLE, Project

if TYPE_CHECKING:
    from hab_laminar.upload import Uploader


class LaminarSink(hab.Sink):
    """Delivers each attempt as a trace to the project that the environment names."""

    name = "laminar"

    def destination(self) -> str | None:
        project = Project.from_environment()
        return project.destination if project else None

    def check(self) -> None:
        if outage := _outage(required_project()):
            say(f"Warning: {outage}. Traces that are not delivered are kept for `hab push`.")

    def deliver(self, run: hab.Run, attempt: hab.Attempt) -> None:
        _uploader(required_project()).deliver(run, attempt)

    def doctor_check(self) -> hab.Check:
        """Laminar's line in `hab doctor`."""
        try:
            if not (project := Project.from_environment()):
                return hab.Check(self.name, None, "no key, so traces stay on disk", f"Set {KEY_VARIABLE} to send them.")
            if outage := _outage(project):
                return hab.Check(self.name, False, outage, f"Check {URL_VARIABLE}, or try again later.")
        except hab.HabError as error:
            return hab.Check(self.name, False, error.cause, error.fix)
        return hab.Check(self.name, True, f"{project.url} accepts the key")


def required_project() -> Project:
    if project := Project.from_environment():
        return project
    raise hab.HabError("No Laminar project is set.", f"Set {KEY_VARIABLE} to a project's API key.")


def _outage(project: Project) -> str | None:
    """Why Laminar is unavailable, or None if it is available. A wrong key or address raises `HabError`."""
    from hab_laminar import api

    try:
        api.send(project, [])
    except api.NotDelivered as error:
        if error.status in (401, 403):
            fix = f"Check {KEY_VARIABLE} and the project's quota, or unset it to keep traces on disk."
            raise hab.HabError(f"The key is refused: {error}.", fix) from error
        if error.is_wrong_address:
            raise hab.HabError(f"{error}.", f"Set {URL_VARIABLE} to the address of Laminar's HTTP API.") from error
        return str(error)
    return None


@functools.cache
def _uploader(project: Project) -> "Uploader":
    from hab_laminar.upload import Uploader

    return Uploader(project)
