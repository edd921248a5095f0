"""Our forward pass and weight files against the stock classes."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from transformers import AutoModelForCausalLM

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.rows.layout import IGNORED, INPUTS, POSITIONS, TARGETS
from reprolm.model import attention, loss, weights
from reprolm.model.batch import Batch
from reprolm.model.weights import write_model
from reprolm.runtime.world import World
from reprolm.train.loop import checkpoint
from reprolm.train.loop.loop import make_engine
from tests.train.cases import MOE, make_job, plain_training, stock_model
from tests.train.running import (
    assert_resumed_bit_for_bit,
    history,
    run_all,
    stored_state,
    train,
    whole_and_resumed,
)


def test_with_zero_init_each_stock_layer_starts_as_the_identity_and_still_learns():
    job = replace(make_job(MOE, optimizer="muon"), zero_init=True)
    model, ids = stock_model(job), torch.arange(9)[None]
    assert model.model(ids).last_hidden_state.equal(model.model.norm(model.model.embed_tokens(ids)))
    start, engine = job.starting_weights(), make_engine(job, World(torch.device("cpu")))
    for step in range(2):
        engine.step(step, Batch(torch.from_numpy(job.data.rows(0, 8))), 1e-2)
    for name, weight in engine.network.named_weights():
        assert (weight - start(name)).abs().max() > 1e-3, name


def test_base_width_scales_muons_steps_and_no_others():
    moves = []
    for base_width in (None, 8):  # The model's width is 32.
        job = replace(make_job(optimizer="muon"), base_width=base_width)
        start, engine = job.starting_weights(), make_engine(job, World(torch.device("cpu")))
        engine.step(0, Batch(torch.from_numpy(job.data.rows(0, 8))), 1e-2)
        moves.append({name: w.detach() - start(name) for name, w in engine.network.named_weights()})
    for name, move in moves[0].items():
        torch.testing.assert_close(moves[1][name], move * (0.5 if "_proj" in name else 1))


@pytest.mark.parametrize("sparse", [False, True])
def test_chunked_loss_equals_cross_entropy_and_never_holds_all_logits(sparse, monkeypatch):
    monkeypatch.setattr(loss, "_CPU_LOGITS", 1)
    torch.manual_seed(0)
    hidden, weight = (
        torch.randn(3, 300, 8, requires_grad=True),
        torch.nn.Parameter(torch.randn(50, 8)),
    )
    targets, weights_ = torch.randint(-10, 50, (3, 300)), torch.randn(3, 300)
    targets[targets < 0] = IGNORED
    head, seen = loss.Head(weight, torch.float32, sparse), []
    head.kernel = lambda logits, *rest: (
        seen.append(len(logits)) or loss.losses_and_slope(logits, *rest)
    )
    total, each = head(hidden, targets, weights_)
    expected = cross_entropy((hidden @ weight.T).mT, targets, reduction="none")
    torch.testing.assert_close(each, expected)
    for ours, theirs in zip(
        *(
            torch.autograd.grad(3 * t, [hidden, weight])
            for t in (total, (expected * weights_).sum())
        ),
        strict=True,
    ):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    assert max(seen) == 256


@pytest.mark.parametrize("length", [2, 7, 129, 300])
def test_attention_by_matmuls_equals_sdpa(length):
    torch.manual_seed(length)
    inputs = [torch.randn(2, heads, length, 4, requires_grad=True) for heads in (8, 2, 2)]
    ours = attention.by_matmuls(*inputs)
    theirs = scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
    torch.testing.assert_close(ours, theirs)
    slope = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, slope) for out in (ours, theirs)))


@pytest.mark.parametrize("objective", [{"chats": True}, {"dpo": True}], ids=str)
def test_the_warm_up_meets_the_loss_at_its_largest(objective, monkeypatch):
    job, seen, real = make_job(**objective), [], loss.losses_and_slope
    monkeypatch.setattr(
        loss, "losses_and_slope", lambda *inputs: seen.append(len(inputs[0])) or real(*inputs)
    )
    make_engine(job, World(torch.device("cpu")))
    assert set(seen) == {job.micro_batch * job.data.length}


def test_packed_chats_cannot_see_each_other():
    job = make_job(chats=True, micro_batch=1)
    engine = make_engine(job, World(torch.device("cpu")))
    rows = torch.from_numpy(job.data.rows(0, 1))
    second = int((rows[0, POSITIONS] == 0).nonzero()[1])
    rows[0, TARGETS, :second] = IGNORED
    changed = rows.clone()
    changed[0, INPUTS, :second] += 1
    assert engine.measure(Batch(changed)) == engine.measure(Batch(rows))
    engine.network.masked = False
    assert engine.measure(Batch(changed)) != engine.measure(Batch(rows))


@pytest.mark.parametrize("model", [{}, {"family": "qwen2", "tied": False}, MOE], ids=str)
def test_model_folders_go_both_ways_with_transformers(model, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "SHARD_BYTES", 30_000)
    job = make_job(model)
    weights.write_model(tmp_path, job.config, job.starting_weights())
    assert (tmp_path / "model.safetensors.index.json").exists()
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    loaded.save_pretrained(tmp_path / "theirs")
    start, back = job.starting_weights(), weights.stored_weights(job.config, tmp_path / "theirs")
    for name, weight in loaded.named_parameters():
        assert torch.equal(weight, start(name)) and torch.equal(weight, back(name))

    next(tmp_path.glob("model-00002-*")).unlink()
    with pytest.raises(UserError, match="Is one missing"):
        weights.write_model(
            tmp_path / "theirs", job.config, weights.stored_weights(job.config, tmp_path)
        )


def test_a_folder_that_transformers_would_read_otherwise_is_refused(tmp_path):
    job = make_job({"tied": False})
    weights.write_model(tmp_path, job.config, job.starting_weights())
    with pytest.raises(UserError, match="ties the head"):
        weights.stored_weights(make_job({"tied": True}).config, tmp_path)
    (tmp_path / "model-00001-of-00002.safetensors").hardlink_to(tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="twice"):
        weights.stored_weights(job.config, tmp_path)


def test_grown_embeddings_keep_the_old_tokens_logits(tmp_path):
    job, ids = make_job({"tied": False}), torch.arange(20)[None]
    weights.write_model(tmp_path, job.config, job.starting_weights())
    larger = make_job({"tied": False, "vocab_size": 99}).config
    (tmp_path / "grown").mkdir()
    weights.write_model(tmp_path / "grown", larger, weights.stored_weights(larger, tmp_path))
    old, new = (
        AutoModelForCausalLM.from_pretrained(f)(ids).logits for f in (tmp_path, tmp_path / "grown")
    )
    torch.testing.assert_close(new[..., :97], old)
    torch.testing.assert_close(new[..., 98], old.mean(-1))


def test_merged_lora_equals_pefts_own_merge(tmp_path):
    job = make_job(lora=True, chats=True)
    saved = train(job, tmp_path / "run").checkpoint(4)
    state = stored_state(saved)
    model, start = stock_model(job), job.starting_weights()
    write_model(files.fresh_folder(tmp_path / "run/base"), job.config, start)
    merged = checkpoint.weights_in(saved)
    assert all("lora_" in key for key in state), "frozen weights were saved"
    adapters = {
        key: value for key, value in state.items() if key.startswith("model.") and "lora_" in key
    }
    assert not model.load_state_dict(adapters, strict=False).unexpected_keys
    layer = model.model.layers[1].mlp.down_proj
    layer.merge()
    name = "model.layers.1.mlp.down_proj.weight"
    torch.testing.assert_close(merged(name), layer.base_layer.weight)
    assert not torch.equal(merged(name), start(name))


def test_experts_log_their_balance_loss_and_load_apart(tmp_path):
    from reprolm.train.loop.runs import read_log
    from tests.train.cases import balance_loss

    job = make_job(MOE)
    first = read_log(train(job, tmp_path / "run").log)[0]
    expected = balance_loss(stock_model(job), job.data.rows(0, 8)).item()
    assert first["balance_loss"] == pytest.approx(expected, rel=1e-5)
    assert sum(first[f"expert_load.{n}"] for n in range(4)) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        ({"compile": "default", "chats": True, "recompute": True}, 1e-4),
        ({"compile": "max-autotune", "model": MOE}, 1e-4),
        ({"compile": "default", "precision": "bf16"}, 2e-2),
    ],
    ids=["default", "max-autotune", "bf16"],
)
def test_compiled_training_matches_plain_pytorch_and_resumes_bit_for_bit(case, tolerance, tmp_path):
    job = make_job(**case)
    run_all(tasks := whole_and_resumed(job, tmp_path / "whole", tmp_path / "resumed"))
    assert history(tasks[0].run) == pytest.approx(plain_training(job), rel=tolerance)
    assert_resumed_bit_for_bit(tasks[0].run, tasks[1].run)
