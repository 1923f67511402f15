"""The tool that looks at an image, in a real sandbox."""

import base64
import io
import json

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab.testing import Call, ScriptedModel
from hab_bash_loop import tools
from hab_bash_loop.loop import IMAGE_REMOVED, BashLoop, Context
from support.models import APIS, model_for
from support.sandboxes import attempt, render

pytestmark = pytest.mark.slow


def picture(kind="PNG", size=(3, 2), **options):
    data = io.BytesIO()
    PIL.Image.linear_gradient("L").resize(size).save(data, kind, **options)
    return data.getvalue()


REFUSED = {
    "scan.tif": (picture("TIFF"), "Convert it to PNG"),
    "text.png": (b"not a picture", "Convert it to PNG"),
    "cut.jpg": (picture("JPEG", (300, 300))[:-200], "damaged"),
    "wide.png": (picture(size=(8001, 1)), "8,000 pixels"),
    "heavy.png": (picture() + bytes(tools.MAX_IMAGE_BYTES), "3,750,000 bytes"),
    "moving.gif": (picture("GIF", save_all=True, append_images=[PIL.Image.new("L", (3, 2))]), "several frames"),
}


def view(path):
    return Call("view_image", {"path": path})


@pytest.fixture(scope="module")
def requests(tmp_path_factory):
    """The last request of each protocol's attempt."""
    folder = tmp_path_factory.mktemp("images")
    inputs = {"chest x-ray.jpg": picture(), **{name: data for name, (data, _) in REFUSED.items()}}
    script = [
        [Call("bash", {"command": "ln -sf 'data/chest x-ray.jpg' link"}), view("link")],
        [view(f"/workspace/data/{name}") for name in [*REFUSED, "missing.png", "", "\0"]],
    ]

    async def agent(sandbox):
        for api in APIS:
            async with model_for(api) as model:
                await BashLoop().run("Look.", sandbox, model, hab.Recorder(folder / api))

    with ScriptedModel(script) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        attempt(render(folder, inputs=inputs), agent)
    assert server.rejected == []
    return {request.api: request for request in server.requests}


@pytest.mark.parametrize("api", APIS)
def test_the_model_is_sent_the_image_under_its_true_type(requests, api):
    body = json.dumps(requests[api].body)
    assert (body.count(base64.b64encode(picture()).decode()), body.count("image/png")) == (1, 1)
    assert "link, 3 by 2 pixels" in requests[api].results[1]


def test_an_image_that_a_provider_would_reject_gives_a_helpful_error(requests):
    expected = [*(words for _, words in REFUSED.values()), "no readable file", "no readable file", "NUL"]
    results = requests["messages"].results[2:]
    assert [words for words, result in zip(expected, results, strict=True) if words not in result] == []


def test_only_the_tasks_own_images_count(tmp_path):
    async def agent(sandbox):
        await sandbox.run("mkdir -p .cache lib/site-packages; touch .cache/a.png lib/site-packages/b.png /opt/c.png")
        assert not await tools.has_images(sandbox)
        await sandbox.run("touch /tmp/SCAN.nii.gz")
        assert await tools.has_images(sandbox)

    attempt(render(tmp_path), agent)


@given(st.lists(st.lists(st.sampled_from([10, tools.MAX_IMAGE_BYTES]), min_size=1, max_size=25), max_size=8))
def test_every_image_is_shown_and_the_oldest_are_removed_first(turns):
    context, by_size = (
        Context(400_000),
        {size: hab.Image("image/png", bytes(size)) for size in (10, tools.MAX_IMAGE_BYTES)},
    )
    for sizes in turns:
        context.events.append(hab.Reply())
        for size in sizes:
            if context.has_room_for(by_size[size]):
                context.events.append(fresh := hab.ToolResult("id", "a.png", images=(by_size[size],)))
        context.make_room()
        results = [event for event in context.events if isinstance(event, hab.ToolResult)]
        kept = [image for result in results for image in result.images]
        assert results[-1] is fresh
        assert len(kept) <= tools.MAX_IMAGES_IN_CONTEXT and sum(len(i.data) for i in kept) <= tools.MAX_BYTES_IN_CONTEXT
        assert [result.text for result in results] == [IMAGE_REMOVED] * (len(results) - len(kept)) + ["a.png"] * len(
            kept
        )
