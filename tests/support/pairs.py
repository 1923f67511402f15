"""A pass and a fail with long, untidy outputs. `Explaining` says that the fail missed NCT90000002 and NCT90000003."""

from types import SimpleNamespace

from support.records import RunBuilder, conversation

WIDE = " ".join(f"NCT{80000000 + n}" for n in range(200)) + " NCT90000003 and the end"


def listing(time, size=120):
    return f"total 8\n-rw-r--r-- 1 root root {size} {time} topic.txt"


def titles(first, **changed):
    """200 lines, of which the 150th names a missed trial."""
    lines = {f"n{n}": f"NCT{first + n}.xml: A study of condition {first + n}" for n in range(200)}
    return "\n".join((lines | {"n149": "NCT90000002.xml: A study of gout"} | changed).values())


def parted_run(path):
    run = RunBuilder(path)

    def steps(time, first, dose):
        return conversation(
            ("ls -l", listing(time)),
            ("ls trials | xargs", f"one\ntwo\nthree\nfour\n{WIDE}"),
            ("cat topic.txt", f"\N{PILL} <b>Allopurinol</b> {dose} mg daily"),
            ("grep -r study trials", titles(first)),
        )

    right = run.add(trajectory=steps("Mar  4 10:00", 70000000, 100), answer=b"right")
    fail = run.add(trajectory=steps("Mar  5 11:30", 60000000, 300), passed=False, answer=b"NCT90000001\nNCT90000007\n")
    turned = run.add(
        trajectory=steps("Mar  6 12:00", 60000000, 300), passed=False, answer=b"NCT90000007\nNCT90000001\n"
    )
    return SimpleNamespace(builder=run, run=run.run, path=run.path, right=right, fail=fail, turned=turned)
