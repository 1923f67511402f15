"""A scripted model whose commands are never the same twice, and what is needed to check a branch of it."""

import re
from random import Random

from hab.testing import Say
from support.slipping import bash

#: Lists the agent's files with their modes, links, times and contents. It does not use checkpoints, so it checks them.
AUDIT = (
    "cd /tmp; find w x* tmp.* $HAB_ANSWER_PATH -printf '%p %y %m %n %T@ %l\\n' 2>&1 | sort | sha256sum;"
    " find w x* tmp.* $HAB_ANSWER_PATH -type f -exec sha256sum {} + 2>&1 | sort | sha256sum"
)
START = "mkdir /tmp/w; mktemp -d /tmp/xXXXXXX; shuf -n 2 -e $(ls data/trials) | tee $HAB_ANSWER_PATH"
#: `{n}` is the step, and `{folder}` the last temporary folder that the model was shown.
COMMANDS = (
    "ls data/trials | shuf -n 3 | tee /tmp/w/sample{n}",
    "python3 -S -c 'import os, random; print(random.sample(os.listdir(\"data/trials\"), 3))' | tee /tmp/w/draw",
    "ls data/trials/* | head -8 | xargs -P 8 -n 1 wc -c | tee /tmp/w/sizes",
    "python3 -S -c 'from concurrent.futures import *; import random, time; pool = ThreadPoolExecutor(4);"
    " jobs = [pool.submit(lambda n: time.sleep(random.random() / 200) or n, n) for n in range(4)];"
    " print([job.result() for job in as_completed(jobs)])'",
    "(sleep 0.00$((RANDOM % 9)); echo a) & (sleep 0.00$((RANDOM % 9)); echo b) & wait",
    "true & echo $!; wait",
    "free -h",
    "stat data/topic.txt /tmp/w",
    "python3 -S -c 'import tempfile; print(tempfile.mkdtemp(prefix=\"x\"))'",
    "grep -rl Criteria data/trials | head -5 | tee /tmp/w/found",
    "mktemp -d /tmp/xXXXXXX",
    "echo $RANDOM$RANDOM | tee -a {folder}/numbers",
    "cat {folder}/numbers; ls -la {folder}",
    "head -c 3000 /dev/urandom > {folder}/noise; chmod 6$((RANDOM % 8))0 {folder}/noise; md5sum {folder}/noise",
    "ln -sfn {folder} /tmp/w/latest; date +%s%N > /tmp/w/t{n}; ln /tmp/w/t{n} {folder}/t{n}; cat /tmp/w/t{n}",
    'f=$(ls /tmp/w | grep ^[st] | shuf -n 1); rm -v "/tmp/w/$f"',
    "time sort -R data/topic.txt | tail -c 80; exit $((RANDOM % 2))",
    "cat /proc/sys/kernel/random/uuid | tee $(mktemp); df /tmp; cat /proc/uptime",
    "ls data/trials | shuf -n 2 >> $HAB_ANSWER_PATH; tail -2 $HAB_ANSWER_PATH",
)


class NoisyAgent:
    """Takes `n_steps`, of which `audit_step` and the last but one are audits. Its first makes a random answer.

    It keeps what it was shown at each step. While `is_branch`, it ends after its audit.
    """

    def __init__(self, seed, n_steps, audit_step=None, commands=COMMANDS):
        draw = Random(seed)
        self.n_steps, self.audit_step = n_steps, audit_step or draw.randrange(2, n_steps)
        rounds = range(n_steps // len(commands) + 1)
        self._commands = [each for _ in rounds for each in draw.sample(commands, len(commands))]
        self.is_branch = False
        self.shown = {False: {}, True: {}}

    def __call__(self, request):
        step = request.turn + 1
        self.shown[self.is_branch][step] = request
        if step == self.n_steps or (self.is_branch and step > self.audit_step):
            return Say("Done.")
        if step == 1:
            return [Say("I will look around."), bash(START)]
        folder = re.findall(r"^/tmp/x\w+$", "\n".join(request.results), re.MULTILINE)[-1]
        return bash(self.command(step).replace("{n}", str(step)).replace("{folder}", folder))

    def command(self, step):
        if step <= 1:
            return START
        return AUDIT if step in (self.audit_step, self.n_steps - 1) else self._commands[step - 2]

    def faults_of_branch(self):
        """What a branch from `audit_step` got wrong, by what reached the model's server."""
        parent, branch, step = self.shown[False], self.shown[True], self.audit_step
        if sorted(branch) != [step, step + 1]:
            return [f"the model was asked at steps {sorted(branch)}"]
        faults = [] if branch[step + 1].results[-1] == parent[step + 1].results[-1] else ["other files"]
        for at in (step, step + 1):
            old, new = ((each.system, each.prompt, each.results[: step - 1]) for each in (parent[at], branch[at]))
            faults += [] if old == new else [f"another history at step {at}"]
        return faults
