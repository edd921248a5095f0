"""Small random models, and small tasks to score them on."""

import json
from functools import cache
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from reprolm.core import files
from reprolm.data.tokenize import bpe
from reprolm.evaluate.models import Model
from tests.data.tokenize import corpora

END = "<|endoftext|>"


@cache
def _vocabulary(speech):
    return bpe.train(iter(corpora.speeches()[speech : speech + 1]), 400, [END])


def tokenizer(speech=0, more=()):
    made = PreTrainedTokenizerFast(tokenizer_object=_vocabulary(speech), eos_token=END)
    made.add_tokens(list(more))
    return made


def network(vocabulary, seed=0, kind=LlamaConfig, **shape):
    usual = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 128,
        "initializer_range": 0.3,
        "bos_token_id": None,
        "eos_token_id": 0,
    }
    if kind.model_type != "gpt2":
        usual |= {"intermediate_size": 32, "num_key_value_heads": 2}
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(kind(vocab_size=vocabulary, **usual | shape)).eval()


def saved(folder, words=None, **options):
    words = words or tokenizer()
    network(len(words), **options).save_pretrained(folder)
    words.save_pretrained(folder)
    return Model.load(str(folder), Path(folder), "cpu", "auto")


def write_rows(path, rows):
    files.write_text(Path(path), "".join(json.dumps(row) + "\n" for row in rows))


def questions(count=12):
    """In PIQA's columns. Every third has choices of one token, which share an input."""
    words = corpora.speeches()[1].split()

    def text(start, length):
        return " ".join(words[start : start + length])

    return [
        {
            "goal": text(20 * n, 2 + n % 5),
            "sol1": text(20 * n + 8, 1 + n % 4) if n % 3 else "a",
            "sol2": text(20 * n + 13, 3) if n % 3 else "the",
            "label": n % 2,
        }
        for n in range(count)
    ]


def define(name, folder="tasks", **keys):
    """A task in lm-eval's YAML, on the file `questions.jsonl` beside it."""
    if not Path(folder, "questions.jsonl").exists():
        write_rows(Path(folder, "questions.jsonl"), questions())
    usual = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "{{goal}}",
        "doc_to_choice": "{{[sol1, sol2]}}",
        "doc_to_target": "label",
    }
    files.write_json(Path(folder, f"{name}.yaml"), usual | keys)


def problem(name, answer):
    """In HumanEval's columns."""
    return {
        "prompt": f'def {name}(x):\n    """Return {answer}."""\n',
        "entry_point": name,
        "test": f"def check(candidate):\n    x = 3\n    assert candidate(x) == {answer}\n",
    }
