"""The columns that tables, exports and the viewer share."""

from typing import get_args

import attrs

from hab.record.attempt_columns import COLUMNS, column_values
from hab.record.lineage import Injection, Lineage
from hab.record.query import Entry
from support.records import RunBuilder

INJECTED = Lineage(
    kind="injection",
    branch_id="b",
    parent_id="p",
    step=2,
    edits=("reply",),
    edited_steps=(1,),
    injection=Injection("cut_output", 2),
)


def test_every_value_has_its_declared_type(tmp_path):
    run = RunBuilder(tmp_path / "run")
    attempts = [run.add(), run.add(error="provider"), attrs.evolve(run.add(passed=False), lineage=INJECTED)]
    for attempt in attempts:
        for name, value in column_values(Entry(run.run, attempt), COLUMNS).items():
            if item_type := get_args(COLUMNS[name].type):
                assert value is None or (type(value) is list and all(type(v) in item_type for v in value)), name
            else:
                assert value is None or isinstance(value, COLUMNS[name].type), name


def test_lineage_and_error_step_come_from_the_typed_record_and_not_from_metadata(tmp_path):
    run = RunBuilder(tmp_path / "run")
    fresh = attrs.evolve(run.add(passed=False), metadata={"branch_kind": "pilot", "slip": "x", "label_step": 7})
    names = ("branch_kind", "slip", "injected", "label_step", "label_origin")

    def values(attempt):
        return list(column_values(Entry(run.run, attempt), names).values())

    assert values(fresh) == [None, None, False, None, None]
    assert values(attrs.evolve(fresh, lineage=INJECTED)) == ["injection", "cut_output", True, 2, "injected"]
