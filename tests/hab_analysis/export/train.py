"""Runs training examples on a tiny model, in a Python that has TRL, and prints which text each row is trained on.

python train.py MODEL_FOLDER             writes the model
python train.py MODEL_FOLDER EXAMPLE...  runs each example's source
"""

import json
import sys
from importlib.resources import files

import tokenizers
import torch
import transformers

QUICK = "use_cpu=True, bf16=False, max_steps=2, per_device_train_batch_size=2, learning_rate=0.01, save_strategy='no', "


def write_model(folder):
    """Qwen3's architecture and chat template, with random weights and a token for each byte."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    by_byte = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    by_byte.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    by_byte.decoder = tokenizers.decoders.ByteLevel()
    template = (files("trl") / "chat_templates" / "qwen3.jinja").read_text()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=by_byte, chat_template=template, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "vocab_size": len(tokenizer)}
    config = transformers.Qwen3Config(num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2, **sizes)
    transformers.set_seed(0)
    transformers.Qwen3ForCausalLM(config).save_pretrained(folder)


def train(folder, example):
    names = {}
    exec(example.replace("Qwen/Qwen3-0.6B", folder).replace("Config(", f"Config({QUICK}"), names)
    trainer = names["trainer"]
    before = transformers.AutoModelForCausalLM.from_pretrained(folder).lm_head.weight
    sides = ("labels", "chosen_ids", "rejected_ids")
    return {
        "steps": trainer.state.global_step,
        "has_learned": bool(trainer.model.lm_head.weight.isfinite().all())
        and not torch.equal(before, trainer.model.lm_head.weight),
        "trained_on": [
            trainer.processing_class.decode([token for token in row[side] if token != -100])
            for row in trainer.train_dataset
            for side in sides
            if side in row
        ],
    }


if __name__ == "__main__":
    folder, *examples = sys.argv[1:]
    if not examples:
        write_model(folder)
    print(json.dumps([train(folder, example) for example in examples] or str(files("trl") / "chat_templates")))
