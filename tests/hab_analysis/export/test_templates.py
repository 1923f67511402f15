"""`--chat-template`, with small templates that have the habits of real ones. `test_trainers.py` uses real ones."""

import sys

import pytest
import tokenizers

import hab
from support.conversations import MALFORMED, PARALLEL, REASONED, add_calls, looking_at, png
from support.records import conversation

WHOLE = """{{ tools | tojson }}{% for m in messages %} {{ m.role }} {{ m.reasoning_content }} {{ m.content | trim }}
{% for call in m.tool_calls %}{% for key, value in call.function.arguments.items() %} {{ key }} {{ value | tojson }}
{% endfor %}{% endfor %}{% endfor %}"""
LAST_REASONING = WHOLE.replace("m.reasoning_content", "m.reasoning_content if loop.last")


@pytest.fixture
def template(tmp_path):
    def write(text):
        (tmp_path / "chat.jinja").write_text(text)
        return "--chat-template", tmp_path / "chat.jinja"

    return write


@pytest.mark.parametrize(
    ("text", "calls", "problem"),
    [
        (WHOLE, MALFORMED, "It raises: 'str object' has no attribute 'items'"),
        (LAST_REASONING, REASONED, "It loses reasoning"),
        (WHOLE.replace("m.tool_calls", "(m.tool_calls or [])[:1]"), PARALLEL, "It loses tool calls"),
        (WHOLE, looking_at(png("red")), "It loses images"),
    ],
)
def test_rows_that_a_template_cannot_render_whole_are_left_out_or_only_counted(
    run, export, template, text, calls, problem
):
    sound = run.add("task_2", trajectory=conversation(("echo 'é \"<\n'", " padded \n")))
    add_calls(run, calls)
    dataset = export("sft", *template(text))
    assert dataset.ids == [sound.attempt_id]
    assert (dataset.manifest["unrendered"], dataset.manifest["left_out"]) == ({problem: 1}, {"unrendered": 1})
    assert problem in dataset.stdout
    assert str(run.path.parent) not in dataset.card
    kept = export("sft", *template(text), "--keep-unrendered")
    assert (len(kept.ids), kept.manifest["unrendered"]) == (2, {problem: 1})


def test_a_template_that_keeps_only_the_last_reasoning_takes_a_row_for_each_step(run, export, template):
    add_calls(run, REASONED)
    with pytest.raises(hab.HabError, match=r"(?s)It loses reasoning.*--each-step"):
        export("sft", *template(LAST_REASONING))
    assert len(export("sft", *template(LAST_REASONING), "--each-step").rows()) == 2


def test_a_template_without_tools_or_one_that_quotes_arguments_twice_is_named(run, export, template):
    run.add()
    with pytest.raises(hab.HabError, match="It loses tool calls, tool definitions"):
        export("sft", *template("{% for m in messages %}{{ m.content }}{% endfor %}"))
    with pytest.raises(hab.HabError, match=r"It loses tool calls\."):
        export("sft", "--dialect", "openai", *template("{{ [tools, messages] | tojson }}"))


def test_with_no_template_malformed_calls_are_left_out_and_lengths_are_estimates(run, export):
    add_calls(run, MALFORMED)
    run.add("task_2", trajectory=conversation(("cat", "x" * 30_000)))
    dataset = export("sft", "--dialect", "trl")
    assert dataset.manifest["left_out"] == {"unrendered": 1} and "arguments are malformed" in dataset.stdout
    assert dataset.manifest["tokens"]["estimated"]
    assert 10_000 < dataset.manifest["tokens"]["max"] < 10_500
    assert "truncate 1 row" in dataset.card
    assert "SFTConfig(max_length=None, assistant_only_loss=True)" in dataset.card
    assert "use `--dialect trl`" in export("sft", "--dialect", "openai").card


def test_a_models_tokenizer_counts_the_tokens_and_sets_the_length(run, export, tmp_path):
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=WHOLE)
    tokenizer.save_pretrained(tmp_path / "model")
    for passed in (True, False):
        run.add(passed=passed, trajectory=conversation(("cat", "word " * 1500), (f"submit {passed}", "")))
    dataset = export("preference", "--chat-template", tmp_path / "model")
    (row,) = dataset.rows()
    length = len(tokenizer.apply_chat_template(row["prompt"] + row["chosen"], tools=row["tools"])["input_ids"])
    assert dataset.manifest["tokens"] == {"median": length, "p95": length, "max": length, "estimated": False}
    assert "DPOConfig(max_length=2048)" in dataset.card


def test_a_template_that_cannot_be_loaded_is_refused(run, export, template, tmp_path, monkeypatch):
    run.add()
    for arguments in (template("{% if"), ("--chat-template", tmp_path / "absent.jinja"), ("--chat-template", run.path)):
        with pytest.raises(hab.HabError, match=r"Cannot (use the chat template|read)"):
            export("sft", *arguments)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(hab.HabError, match=r"healthagentbench\[templates\]"):
        export("sft", *template(WHOLE))
