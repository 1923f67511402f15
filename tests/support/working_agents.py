"""Scripted agents that match trials as real ones do: they filter, list, read and take notes, each in its own style.

An agent knows which trials are eligible, but lists only those that its own commands have shown it. So a slip in a
command has its natural effect. The commands and sentences are model-written.
"""

import functools
import re
from collections import Counter
from random import Random

from hab.testing import Call, Say

TRIAL = re.compile(r"NCT\d{8}")
_REMARKS = (
    *("Next step.", "Let me check that.", "I will narrow this down.", "That looks reasonable.", "Continuing."),
    *("The patient has no history of anything that would rule these out.", "This one is not relevant."),
    *("Now the next part.", "The patient meets the main criteria so far.", "I should look more closely."),
)


class Pool:
    """What an agent finds out about a task by thinking: the eligible trials, and words that pick them out."""

    def __init__(self, task):
        inputs = task.inputs()
        self.task, self.gold = task, set(task.private("gold.txt").decode().split())
        self.note = inputs["topic.txt"].decode().strip()
        self.records = {name[7:-4]: data.decode() for name, data in inputs.items() if name.startswith("trials/")}
        self.titles = {trial: re.search("<brief_title>(.*?)<", text)[1] for trial, text in self.records.items()}
        self.age = next(map(int, re.findall(r"\b(\d\d)[- ]year", self.note)), None)

    @functools.cached_property
    def words(self):
        return {trial: sorted(set(re.findall("[a-z]{6,}", title.lower()))) for trial, title in self.titles.items()}

    @functools.cached_property
    def frequency(self):
        return Counter(word for words in self.words.values() for word in words)

    def search_terms(self, random):
        terms = []
        for trial in random.sample(sorted(self.gold), len(self.gold)):
            if not set(terms) & set(self.words[trial]):
                terms.append(random.choice(self.words[trial] or [self.titles[trial].split()[0].lower()]))
        return list(dict.fromkeys([*terms, *random.sample(sorted(self.frequency), 2)]))

    def exclusions(self, random):
        """Words in an eligible trial's criteria, for things that the patient does not have."""
        criteria = self.records[random.choice(sorted(self.gold))].partition("<criteria>")[2].partition("</criteria>")[0]
        return [word for word in re.findall("[a-z]{8,}", criteria)[-12:] if word not in self.note] or ["pregnant"]

    def ruled_out(self, random):
        wanted = " ".join(self.titles[trial].lower() for trial in self.gold)
        return random.sample(
            [word for word, _ in self.frequency.most_common() if word not in f"{wanted} trials"][:12], 3
        )


def next_answer(pool, seed, results, *, has_file_tools=False):
    """What the agent with this seed does after these tool results."""
    work = _Agent(pool, Random(f"{seed} {pool.task.id}"), has_file_tools).work()
    answer = next(work)
    for result in results:
        answer = work.send(result)
    return answer


def script(pools):
    """For `ScriptedModel`. The model's name is the agent's seed."""

    def answer(request):
        if not request.results:
            return Call("bash", {"command": "cat data/topic.txt"})
        pool = next(each for each in pools if each.note[:200] in request.results[0])
        return next_answer(pool, request.body["model"], request.results, has_file_tools="write" in request.tools)

    return answer


class _Agent:
    def __init__(self, pool, random, has_file_tools):
        self.pool, self.random, self.has_file_tools = pool, random, has_file_tools
        self.likes_python, self.talks = random.random() < 0.35, random.choice([0, 0.4, 0.9])
        self.head, self.wanders = random.choice(["head -", "head -n "]), random.choice([0.2, 0.4, 0.6])
        self.notes, self.found = random.choice([("notes.txt", "found.txt"), ("keep.txt", "c1.txt"), ("ok", "hits")])

    def work(self):
        pool, random = self.pool, self.random
        yield Call("bash", {"command": "cat data/topic.txt"})
        yield from self.step(self.search(pool.search_terms(random)))
        if pool.age and random.random() < 0.6:
            yield from self.step(self.by_age(pool.age), f"The patient is {pool.age} years old.")
        if random.random() < 0.6:
            yield from self.step(self.by_history(random.choice(pool.exclusions(random))))
        listing = yield from self.step(self.listing(pool.ruled_out(random)))
        seen = sorted(set(TRIAL.findall(listing)))
        chosen = [
            trial for trial in seen if trial in pool.gold or Random(f"{self.notes} {trial}").random() < 6 / len(seen)
        ]
        n_batches = random.randint(1, 4)
        for batch in filter(None, (chosen[at::n_batches] for at in range(n_batches))):
            read = yield from self.step(self.read(batch))
            if kept := [t for t in batch if t in read and (t in pool.gold or Random(t).random() < 0.6)]:
                yield from self.step(self.write(kept, self.notes, ">>"))
        answer = "submission/eligible_trials.txt"
        if random.random() < 0.5:
            yield from self.step(f"sort -u {self.notes} > {answer}")
        else:
            noted = TRIAL.findall((yield from self.step(f"cat {self.notes}")))
            whole = {"path": answer, "content": "".join(f"{trial}\n" for trial in noted)}
            yield from self.step(Call("write", whole) if self.has_file_tools else self.write(noted, answer, ">"))
        if random.random() < 0.5:
            yield from self.step(f"wc -l {answer}")
        yield Say(random.choice(["I have written the eligible trials.", "Done.", "The list is in the file."]))

    def step(self, action, remark=None):
        """Perhaps a look around, and then the action. Returns its output."""
        while self.random.random() < self.wanders:
            yield self.say(self.look_around())
        return (yield self.say(action, remark))

    def say(self, action, remark=None):
        call = action if isinstance(action, Call) else Call("bash", {"command": action})
        text = remark or self.random.choice(_REMARKS)
        return [Say(text), call] if self.random.random() < self.talks else call

    def look_around(self):
        random = self.random
        trials, size = random.sample(sorted(self.pool.records), 3), random.choice([5, 10, 20, 30])
        record, words = f"data/trials/{trials[0]}.xml", random.sample(sorted(self.pool.frequency), 3)
        return random.choice(
            [
                f"ls data/trials | {self.head}{size}",
                "ls data/trials | wc -l",
                Call("read", {"path": record, "limit": size}) if self.has_file_tools else f"{self.head}{size} {record}",
                f"grep -icE '{'|'.join(words)}' {record}",
                f"grep -A{size} '<eligibility>' {record}",
                f"grep -h '<condition>' {' '.join(f'data/trials/{trial}.xml' for trial in trials)}",
            ]
        )

    def search(self, terms):
        if self.likes_python:
            test = self.random.choice(
                [f"any(k in title.lower() for k in {terms})", f"re.search(r'{'|'.join(terms)}', title, re.I)"]
            )
            return _python(
                f"out = open('{self.found}', 'w')",
                "for path in sorted(glob.glob('data/trials/*.xml')):",
                "    title = re.search('<brief_title>(.*?)<', open(path).read(4000))[1]",
                f"    if {test}:",
                "        print(path, file=out)",
            )
        either = self.random.choice(
            [f"-iE '{'|'.join(terms)}'", f'-i "{r"\|".join(terms)}"', f"-i -e {' -e '.join(terms)}"]
        )
        titles = "grep -m1 '<brief_title>' data/trials/*.xml"
        return f"{titles} | grep {either} | cut -d: -f1 > {self.found}; wc -l {self.found}"

    def by_age(self, age):
        if self.likes_python:
            return _python(
                f"age = {age}",
                f"paths = open('{self.found}').read().split()",
                f"out = open('{self.found}', 'w')",
                "for path in paths:",
                "    most = re.search(r'<maximum_age>(\\d+) Y', open(path).read())",
                "    if most and int(most[1]) < age:",
                "        continue",
                "    print(path, file=out)",
            )
        program = "/<maximum_age>/ && ($3 !~ /Year/ || $3 + 0 >= age) {print FILENAME}"
        return f"awk -F'[<>]' -v age={age} '{program}' $(cat {self.found}) </dev/null > aged; mv aged {self.found}"

    def by_history(self, word):
        if self.likes_python:
            return _python(
                f"patient = {{'{word}': False, 'adult': True}}",
                f"paths = open('{self.found}').read().split()",
                f"kept = [p for p in paths if not (patient['{word}'] and '{word}' in open(p).read())]",
                f"print(*kept, sep='\\n', file=open('{self.found}', 'w'))",
            )
        drop = f"xargs grep -L {word} < {self.found} > left; mv left {self.found}"
        return f"{word}=no\nif [ ${word} = yes ]; then {drop}; fi; wc -l {self.found}"

    def listing(self, words):
        size = self.random.choice([200, 300])
        if self.likes_python:
            return _python(
                f"skip = {words}",
                f"for path in open('{self.found}').read().split()[:{size // 2 + 49}]:",
                "    title = re.search('<brief_title>(.*?)<', open(path).read())[1]",
                "    if title and not any(word in title.lower() for word in skip):",
                "        print(path[12:-4], title)",
            )
        limit = self.random.choice(["", f" | {self.head}{size}"])
        titles = f"xargs -r grep -H '<brief_title>' < {self.found}"
        return f"{titles} | grep -viE '{'|'.join(words)}' | sed 's/<[^>]*>//g'{limit}"

    def read(self, trials):
        size = self.random.choice([8, 10, 15])
        if self.random.random() < 0.5:
            return f"grep -H -A{size} '<criteria>' {' '.join(f'data/trials/{trial}.xml' for trial in trials)}"
        show = f"sed -n '/<criteria>/,/<\\/criteria>/p' data/trials/$t.xml | {self.head}{size}"
        return f'for t in {" ".join(trials)}; do echo "== $t"; {show}; done'

    def write(self, trials, path, arrow):
        if self.likes_python and self.random.random() < 0.5:
            return _python(
                f"ids = {trials}", f"print(*ids, sep='\\n', file=open('{path}', '{'w' if arrow == '>' else 'a'}'))"
            )
        lines = "\n".join(trials)
        return self.random.choice(
            [
                f"cat {arrow} {path} <<EOF\n{lines}\nEOF",
                f"printf '%s\\n' {' '.join(trials)} {arrow} {path}",
                f'echo -e "{r"\n".join(trials)}" {arrow} {path}',
            ]
        )


def _python(*lines):
    return "\n".join(["python3 - <<'PY'", "import glob, re", *lines, "PY"])
