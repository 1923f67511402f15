"""From a real run of a harness with several conversations to the rows, checked against what the server received."""

import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from support.conversations import png
from support.records import BASH

pytestmark = pytest.mark.slow


class Delegating(hab.Harness):
    """Asks two independent questions, looks at an image, and then masks that output. It reports nothing."""

    name = "delegating"

    async def run(self, instruction, sandbox, model, recorder):
        for trial in "AB":
            await model.complete([hab.Message("user", f"Is {trial} eligible?")])
        task = hab.Message("user", instruction)
        look = await model.complete([task], [BASH])
        seen = hab.ToolResult(look.tool_calls[0].id, "A scan.", images=(png("red"),))
        await model.complete([task, look, seen], [BASH])
        await model.complete([task, look, hab.ToolResult(seen.call_id, "[removed]")], [BASH])


@pytest.fixture
def server(monkeypatch):
    def script(request):
        return Call("bash", {"command": "view"}) if request.tools and not request.turn else Say("Done.")

    with ScriptedModel(script) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def run(server, tmp_path):
    return hab.run(harness=Delegating, model="anthropic/m", source="sample", limit=1, out=tmp_path / "run")


def test_each_row_is_the_last_request_of_a_conversation_with_its_reply(run, server, export):
    dataset = export("sft", "--verdict", "any")
    requests = [server.requests[at] for at in (0, 1, 3, 4)]
    for row, request in zip(dataset.rows(), requests, strict=True):
        assert (row["messages"][0]["content"], len(row["messages"])) == (
            request.prompt,
            len(request.body["messages"]) + 1,
        )
    *_, seeing, masked = dataset.rows()
    text, image = seeing["messages"][2]["content"]
    assert (text["text"], (dataset.path / image["path"]).read_bytes()) == ("A scan.", png("red").data)
    assert masked["prompt"][2]["content"] == "[removed]"
    assert masked["completion"] == [{"role": "assistant", "content": "Done."}]
    for name in ("atif", "parquet"):
        assert export(name).manifest["rows"] == {"train": 1}
