"""How often `hab locate` names a planted slip's step, through the real harness and sandbox. `make bench` leaves it out.

Each fail is a scripted agent on one of the four tasks of the real pools. It takes 8 steps, and rules a gold trial out
at one of steps 2 to 5, or spoils its submission at step 7. Rollouts from before that step pass at a rate drawn from 30%
to 80%. For half of the agents, 15% of the rollouts from after it notice the slip and pass at that rate too.
A fail takes about 30 attempts.

    HAB_TEST_DATA=DIR PYTHONPATH=tests python tests/benchmarks/locate_accuracy.py [HARNESS] [FAILS]
"""

import math
import os
import resource
import sys
import tempfile
from pathlib import Path
from random import Random

import hab
from hab.testing import ScriptedModel
from support import bench
from support.slipping import Habits, SlippingAgent, build_tasks, locate


def habits(model, task_id):
    draw = Random(f"{model} {task_id}")
    return Habits(draw.choice([2, 3, 4, 5, 7]), draw.uniform(0.3, 0.8), draw.choice([0, 0.15]))


def main(harness, n_fails):
    os.environ.pop("HAB_LMNR_PROJECT_API_KEY", None)
    pools = sorted(Path(os.environ["HAB_TEST_DATA"], "pools").glob("ct202?"))
    decided = right = 0
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as server:
        os.environ.update(server.env)
        tasks = build_tasks(pools, Path(scratch, "tasks"))
        server.script = agent = SlippingAgent(tasks, habits)
        models = [f"anthropic/{harness}-{number}" for number in range(math.ceil(n_fails / len(tasks)))]
        run = hab.run(harness=harness, model=models, source=pools, out=Path(scratch, "run"))
        agent.is_planting = False
        for attempt in sorted(run.attempts(), key=lambda each: (each.model, each.task_id))[:n_fails]:
            (found,) = locate(run, where={"attempt_id": attempt.attempt_id})
            truth = habits(attempt.model.partition("/")[2], attempt.task_id)
            decided += found.status in ("located", "never_solvable")
            right += found.decisive_step == truth.slip_step
            server.requests.clear()
            rollouts = sum(probe.rollouts for probe in found.probes)
            print(f"       {truth}: {found.status} {found.decisive_step}, {rollouts} rollouts", flush=True)
    cpu = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    bench.report(f"{harness}, share decided", decided / n_fails, at_least=0.8, detail=f"{decided} of {n_fails}")
    detail = f"{right} of {decided}, in {cpu:.0f} s of CPU"
    bench.report(f"{harness}, share of those right", right / max(decided, 1), at_least=0.9, detail=detail)
    bench.finish()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "bash-loop", int(sys.argv[2]) if len(sys.argv) > 2 else 40)
