"""Trainers fork, as for their data loaders, while an environment is open."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import os, sys
import hab, hab_env

killed = []
os.killpg = lambda *arguments, kill=os.killpg: (killed.append(arguments), kill(*arguments))
with hab_env.Environment(source="sample", limit=1, out="run") as env, env.episode(env.task_ids[0]) as episode:
    episode.call("bash", {"command": "echo kept > /tmp/note"})
    if not (child := os.fork()):
        for use in (lambda: env.episode(env.task_ids[0]), lambda: episode.messages, episode.finish):
            try:
                use()
            except hab.HabError as error:
                print(error.cause)
        sys.exit(7)  # Through both `with` blocks, and then the exit handlers.
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    held, release = os.pipe()
    if not os.fork():  # This one outlives the episode, with copies of its sockets.
        os.close(release)
        os._exit(len(os.read(held, 1)))
    print(episode.call("bash", {"command": "cat /tmp/note"}).split()[0], episode.finish().attempt.status, killed)
"""


def test_a_forked_child_exits_and_leaves_its_parents_episode_alone(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    refusal = "A forked process cannot use its parent's environment."
    assert done.stdout.splitlines() == [*[refusal] * 3, "7", "kept scored []"], done.stderr
    assert done.returncode == 0 and "Traceback" not in done.stderr
