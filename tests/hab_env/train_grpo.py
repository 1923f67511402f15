"""Runs the GRPO example in a Python that has TRL and hab: python train_grpo.py MODEL_FOLDER EXAMPLE.

A model with random weights never calls a tool. So its logits are steered to scripted replies, and all else is real:
TRL's generation, parsing, tool loop, rewards and optimizer.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers.utils import get_json_schema

sys.path.append(str(Path(__file__).parents[1] / "hab_analysis" / "export"))
from train import write_model

import hab

QUICK = {"use_cpu": True, "bf16": False, "max_steps": 2, "learning_rate": 0.01, "logging_steps": 1}
QUICK |= {"per_device_train_batch_size": 2, "num_generations": 2, "save_strategy": "no"}


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def script(text, row):
    """Both rollouts of a group look at the task. The first then gives its gold, and the second makes a wrong call."""
    if "</tool_response>" not in text:
        return call("bash", command="cat data/topic_id.txt")
    if text.count("</tool_response>") > 1:
        return "Done."
    topic = text.rpartition("<tool_response>")[2].split()[0]
    gold = next(Path("runs/grpo/tasks").glob(f"*_{topic}/tests/gold.txt")).read_text()
    return call("write_submission", content=gold) if row == 0 else call("bash", cmd="ls") + call("python")


def steer(folder):
    tokenizer, generate = transformers.AutoTokenizer.from_pretrained(folder), transformers.Qwen3ForCausalLM.generate

    def steered(model, input_ids, **settings):
        texts = (script(tokenizer.decode(ids), row) + tokenizer.eos_token for row, ids in enumerate(input_ids))
        wanted = [tokenizer.encode(text) for text in texts]

        def allowed(row, so_far):
            return wanted[row][len(so_far) - input_ids.shape[1] :][:1] or [tokenizer.eos_token_id]

        return generate(model, input_ids=input_ids, prefix_allowed_tokens_fn=allowed, **settings)

    transformers.Qwen3ForCausalLM.generate = steered


def train(folder, example):
    import trl

    config, names = trl.GRPOConfig, {}
    trl.GRPOConfig = lambda **given: config(**given | QUICK)
    try:
        exec(example.replace("Qwen/Qwen3-0.6B", folder), names)
    except hab.Fault as fault:
        return {"fault": fault.message, "steps": names["trainer"].state.global_step}
    trainer = names["trainer"]
    before, after = (
        transformers.AutoModelForCausalLM.from_pretrained(folder).lm_head.weight,
        trainer.model.lm_head.weight,
    )
    return {
        "steps": trainer.state.global_step,
        "has_learned": bool(after.isfinite().all()) and not torch.equal(before, after),
        "rewards": [line["reward"] for line in trainer.state.log_history if "reward" in line],
        "tools": [get_json_schema(tool) for tool in trainer.tools],
    }


def with_broken_sandboxes(folder, example):
    from hab_harbor.sandbox.bubblewrap import Bubblewrap

    async def refuse(*_, **__):
        raise OSError("no room for a sandbox")

    global script
    Bubblewrap.start = refuse
    script = lambda text, _: "Done." if "</tool_response>" in text else call("bash", command="ls")  # noqa: E731
    return train(folder, example.replace("runs/grpo", "runs/broken"))


if __name__ == "__main__":
    folder, example = sys.argv[1:]
    write_model(folder)
    steer(folder)
    print(json.dumps([train(folder, example), with_broken_sandboxes(folder, example)]))
