from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import GenerationConfig, Qwen3MoeConfig, RwkvConfig

from reprolm.core.errors import UserError
from reprolm.data.rows.layout import INPUTS, TARGETS
from reprolm.evaluate import heldout, samples, solutions
from reprolm.evaluate.humaneval import Problem
from reprolm.evaluate.models import Model
from reprolm.evaluate.settings import EvalSettings
from reprolm.model.sampling import Request, Sampling, sample
from tests.data.chat.templates import CHATML
from tests.evaluate import small
from tests.train.cases import make_job

pytestmark = pytest.mark.usefixtures("cwd")


def test_a_phases_model_stops_at_the_end_of_its_reply():
    words = small.tokenizer()
    words.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    words.chat_template = CHATML
    small.saved("sft", words)
    Path("sft/generation_config.json").unlink()
    model = Model.load("sft", Path("sft"), "cpu", "auto")
    end = words.convert_tokens_to_ids("<|im_end|>")
    assert model.network.generation_config.eos_token_id == [end, words.eos_token_id]
    problem = Problem("def f():", None)
    assert solutions.Prompt(model, problem, 8).request.finished([5, end])


def test_samples_are_masked_and_ignore_a_folders_sampling_settings(monkeypatch):
    settings, model = EvalSettings(prompts=["We"], sample_tokens=12), small.saved("model")
    plain = samples.write_samples(model, settings)
    GenerationConfig(eos_token_id=0, repetition_penalty=0.01).save_pretrained("model")
    assert (
        samples.write_samples(Model.load("model", Path("model"), "cpu", "auto"), settings) == plain
    )

    secrets = ["AKIA" + "Q7RZ" * 4, "ada.lovelace@" + "analytical.org"]
    monkeypatch.setattr(model.tokenizer, "decode", lambda *_, **__: f" use {' or '.join(secrets)}.")
    (written,) = samples.write_samples(model, settings)
    assert written["text"].startswith("We use ")
    assert not any(secret in written["text"] for secret in secrets)


def test_experts_of_any_size_that_trains_are_scored():
    shape = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 50}
    model = small.saved("moe", kind=Qwen3MoeConfig, **shape)
    with torch.inference_mode():
        assert model.logits(torch.arange(64)[None], 1).isfinite().all()


def test_a_model_that_would_ignore_its_cache_writes_nothing():
    model = small.saved("rwkv", kind=RwkvConfig, num_hidden_layers=2)
    with pytest.raises(UserError, match="takes no cache"):
        sample(model.network, [Request([1], 4, lambda _: False)], Sampling(), 1)


def test_held_out_loss_in_chunks_is_the_stock_models_own(monkeypatch):
    monkeypatch.setattr(heldout, "_LOGITS", 1)
    monkeypatch.setattr(heldout, "_LEAST_POSITIONS", 5)
    job = make_job()
    network, (name, data) = small.network(job.config.vocab_size), next(iter(job.val.items()))
    rows = torch.from_numpy(np.stack([data.row(index) for index in range(len(data))]))
    targets = rows[:, TARGETS].contiguous()
    expected = network(rows[:, INPUTS], labels=targets, shift_labels=targets).loss.item()
    found = heldout.held_out(network, "val", {name: data}, 10**9, job.token_bytes)
    assert found["val_loss"] == pytest.approx(expected, rel=1e-5)
