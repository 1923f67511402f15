"""The requests that one turn of Pi costs on Daytona, beside the same through Harbor's own `exec`.

Harbor's class and the real SDK talk to a loopback stand-in, whose commands run on bubblewrap. A turn's cost is the
difference between a long attempt and a short one, divided by the difference in turns.
"""

import json
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from daytona import AsyncDaytona, DaytonaConfig
from harbor.environments.daytona.environment import DaytonaEnvironment

from hab.testing import Call, Say, ScriptedModel
from hab_harbor.sandbox.bubblewrap import Bubblewrap, expected_toolkits
from support import bench, commands, remote

SHORT, LONG = 2, 12


class StandIn(DaytonaEnvironment):
    """Commands go through the SDK. Starting, stopping and files are bubblewrap's."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self._inner, self._stack = Bubblewrap(**settings), AsyncExitStack()
        for name in ("upload_file", "upload_dir", "download_file", "download_dir", "is_dir", "is_file"):
            setattr(self, name, getattr(self._inner, name))

    def _resolve_user(self, user):
        return None  # Bubblewrap has one user.

    async def start(self, force_build):
        expected_toolkits.set(())  # Daytona mounts none: they are uploaded.
        await self._inner.start(force_build)
        self._toolbox = remote.DaytonaToolbox(self._inner)
        url = await self._stack.enter_async_context(self._toolbox.serving())
        client = await self._stack.enter_async_context(AsyncDaytona(DaytonaConfig(api_url=url)))
        self._sandbox = await client.get("box")

    async def stop(self, delete):
        if self.environment_dir.name == "environment":
            Path(os.environ["COUNTS"]).write_text(json.dumps(self._toolbox.counts))
        await self._inner.stop(delete)
        await self._stack.aclose()


class ThroughHarbor(StandIn):
    """Under another name, so that the relay does not take its shorter way."""

    type = staticmethod(lambda: "stand-in")


def counts(sandbox, turns):
    script = [*[Call("bash", {"command": "ls data"})] * turns, Say("Done.")]
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as model:
        env = {"DAYTONA_API_KEY": "invented", "COUNTS": f"{scratch}/counts"}
        env["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in Path(__file__).absolute().parents[:2])
        flags = ["--harness=pi", "--model=anthropic/m", "--source=sample", "--limit=1", "--retries=0"]
        commands.hab("run", *flags, f"--sandbox=bench_daytona:{sandbox}", f"--out={scratch}/run", env=model.env | env)
        [line] = commands.ledger(f"{scratch}/run")
        assert (line["status"], line["metadata"]["num_steps"]) == ("scored", turns + 1), line
        return json.loads(Path(env["COUNTS"]).read_text())


def per_turn(sandbox):
    short, long = counts(sandbox, SHORT), counts(sandbox, LONG)
    return {name: (long.get(name, 0) - short.get(name, 0)) / (LONG - SHORT) for name in ("requests", "new_session")}


if __name__ == "__main__":
    ours, harbors = per_turn("StandIn"), per_turn("ThroughHarbor")
    detail = " against ".join(
        f"{n['requests']:.1f} requests and {n['new_session']:.1f} sessions" for n in (ours, harbors)
    )
    ratio = ours["requests"] / harbors["requests"]
    bench.report("requests for a turn of Pi on Daytona / through Harbor's exec", ratio, at_most=0.6, detail=detail)
    bench.finish()
