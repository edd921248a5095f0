"""Tiny jobs, and what plain PyTorch and the stock model make of them."""

import dataclasses
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn.functional import cross_entropy, kl_div, logsigmoid
from transformers import AutoModelForCausalLM

from reprolm.data.rows.layout import IGNORED, INPUTS, POSITIONS, TARGETS, blank_rows
from reprolm.data.rows.vocabulary import Vocabulary
from reprolm.model import architecture
from reprolm.model.lora import Lora
from reprolm.model.settings import ModelShape
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.train.loop.mixture import Mixture
from reprolm.train.loop.schedule import Schedule
from reprolm.train.loop.settings import PhaseSettings
from reprolm.train.loop.training_job import Job
from reprolm.train.phases.distillation import Distillation
from reprolm.train.phases.preference import Preference

VOCABULARY, LENGTH = Vocabulary(np.ones(97, np.int64), eos=0, bos=None), 32
# 8 heads with 2 KV heads, and a RoPE base far from the default, expose a wrong order or setting.
SHAPE = {"width": 32, "layers": 2, "heads": 8, "kv_heads": 2, "ffn": 48, "rope_base": 500000.0}
MOE = {"family": "qwen3_moe", "experts": 4, "active_experts": 2, "expert_layers": [0]}


class Rows:
    def __init__(self, rows):
        self.rows, self.length = rows, rows.shape[2]

    def __len__(self):
        return len(self.rows)

    def row(self, index):
        return self.rows[index]


def random_rows(count, segments, seed):
    """With segments: chats of uneven length, whose targets are their last few tokens."""
    random, rows = np.random.default_rng(seed), blank_rows(count, LENGTH)
    rows[:, :2] = random.zipf(1.3, (count, 2, LENGTH)) % len(VOCABULARY)
    for row in rows if segments else []:
        lengths = random.integers(2, LENGTH // 4 + 1, random.choice([2, 4]))
        targets, row[TARGETS], row[POSITIONS], start = row[TARGETS].copy(), IGNORED, 0, 0
        for length in lengths:
            reply = slice(start + random.integers(length), start + length)
            row[POSITIONS, start : start + length], row[TARGETS, reply] = (
                range(length),
                targets[reply],
            )
            start += length
    return Rows(rows)


def make_job(
    model=None, parallel=None, chats=False, dpo=False, lora=False, lr=1e-2, padding=0, **phase
):
    taught = phase.pop("taught", False)
    shape = ModelShape(**{**SHAPE, "length": LENGTH, **(model or {})})
    defaults = {"steps": 4, "batch": 8, "micro_batch": 2, "clip": 0.5, "warmup": 2}
    phase = PhaseSettings(**{**defaults, "precision": "fp32", "compile": "none", **phase})
    job = Job(
        name="pretrain",
        config=architecture.from_shape(shape, VOCABULARY),
        start=None,
        data=Mixture({"a": random_rows(21, chats or dpo, 1)}, {"a": 1}, seed=3),
        val={"a": random_rows(5, chats or dpo, 2)},
        masked=chats or dpo,
        token_bytes=VOCABULARY.token_bytes,
        lr=lr,
        steps=phase.steps,
        padding=padding,
        phase=phase,
        parallel=ParallelSettings(timeout_minutes=4, **(parallel or {})),
        # A stated peak spares each run a second of timing matmuls.
        hardware=HardwareSettings(device="cpu", peak_tflops=1.0),
        lora=Lora(4, 8.0, embeddings=lora == "embeddings") if lora else None,
    )
    if taught:
        objective = Distillation(
            teacher=Path(teacher()[1].name), weight=0.7, tokens=len(VOCABULARY)
        )
        return dataclasses.replace(job, objective=objective)
    return dataclasses.replace(job, objective=Preference(0.1)) if dpo else job


@cache
def teacher():
    """Of another family and width, with more rows than tokens; and the folder that holds it."""
    shape = ModelShape(
        **SHAPE | {"family": "qwen3", "width": 48, "length": LENGTH, "vocab_size": 100}
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(architecture.from_shape(shape, VOCABULARY))
    for weight in model.requires_grad_(False).parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    model.save_pretrained((folder := TemporaryDirectory()).name)
    return model, folder


def stock_model(job):
    model, start = AutoModelForCausalLM.from_config(job.config), job.starting_weights()
    if job.lora:
        from peft import LoraConfig, get_peft_model

        config = LoraConfig(r=job.lora.rank, lora_alpha=job.lora.alpha, target_modules="all-linear")
        model = get_peft_model(model, config).base_model.model
        model.model.embed_tokens.weight.requires_grad_(job.lora.embeddings)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.copy_(start(name.replace(".base_layer", "")))
    return model


def segments(rows):
    """Each document or chat by itself, without the padding."""
    for row in torch.as_tensor(rows):
        starts = (row[POSITIONS] == 0).nonzero()[:, 0].tolist()
        for start, end in zip(starts, [*starts[1:], row.shape[1]], strict=True):
            if (row[TARGETS, start:end] >= 0).any():
                yield row[INPUTS, start:end], row[TARGETS, start:end]


def summed_losses(model, rows):
    losses = (
        cross_entropy(model(x[None]).logits[0], y, reduction="sum") for x, y in segments(rows)
    )
    return torch.stack(list(losses))


def plain_loss(job, model, reference, rows):
    losses = summed_losses(model, rows)
    if not isinstance(job.objective, Preference):
        if z_loss := getattr(job.objective, "z_loss", 0) * torch.is_grad_enabled():
            totals = (model(x[None]).logits[0, y >= 0].logsumexp(-1) for x, y in segments(rows))
            losses = losses.sum() + z_loss * torch.cat(list(totals)).square().sum()
        if isinstance(job.objective, Distillation) and torch.is_grad_enabled():
            ours, theirs = (
                torch.cat([each(x[None]).logits[0, y >= 0, :97] for x, y in segments(rows)])
                for each in (model, teacher()[0])
            )
            gap = kl_div(ours.log_softmax(-1), theirs.softmax(-1), reduction="sum")
            losses = 0.3 * losses.sum() + 0.7 * gap
        return losses.sum() / (rows[:, TARGETS] >= 0).sum()
    gain = summed_losses(reference, rows).detach() - losses
    return -logsigmoid(job.objective.beta * (gain[0::2] - gain[1::2])).mean()


def balance_loss(model, rows):
    from transformers.models.qwen3_moe.modeling_qwen3_moe import load_balancing_loss_func

    config = model.config
    routed = (
        model.model(x[None], output_router_logits=True).router_logits for x, _ in segments(rows)
    )
    losses = [
        load_balancing_loss_func((logits,), config.num_experts, config.num_experts_per_tok)
        for layers in routed
        for logits in layers
    ]
    return torch.stack(losses).mean()


def plain_training(job, generate=None):
    """Each step's loss and gradient norm, and the final validation loss. Nothing here is ours.

    `generate` makes each step's rows from the model and the stored ones.
    """
    model, reference, phase = stock_model(job), stock_model(job), job.phase
    named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    muon = [w for n, w in named.items() if phase.optimizer == "muon" and "_proj.weight" in n]
    rest = [weight for weight in named.values() if not any(weight is other for other in muon)]
    groups = [
        {"params": [w for w in rest if w.ndim > 1], "weight_decay": phase.weight_decay},
        {"params": [w for w in rest if w.ndim == 1], "weight_decay": 0.0},
    ]
    optimizers = [torch.optim.AdamW(groups, betas=tuple(phase.betas))]
    if muon:
        options = {"weight_decay": phase.weight_decay, "adjust_lr_fn": "match_rms_adamw"}
        optimizers.append(torch.optim.Muon(muon, **options))
    history, end = [], job.steps * phase.batch - job.padding
    for step in range(job.steps):
        rows = job.data.rows(step * phase.batch, min((step + 1) * phase.batch, end))
        rows = generate(model, rows) if generate else rows
        total = loss = plain_loss(job, model, reference, rows)
        if getattr(job.config, "num_experts", 0):
            total = loss + job.config.router_aux_loss_coef * balance_loss(model, rows)
        total.backward()
        norm = torch.nn.utils.clip_grad_norm_(named.values(), phase.clip or float("inf"))
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = Schedule(job.lr, job.steps, phase).lr(step)
            optimizer.step()
        model.zero_grad()
        history += [loss.item(), norm.item()]
    with torch.no_grad():
        return [*history, plain_loss(job, model, reference, job.val["a"].rows).item()]
