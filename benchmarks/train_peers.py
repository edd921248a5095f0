"""The transformers Trainer and litgpt, given one of our jobs: its model, batches and precision."""

from tempfile import TemporaryDirectory

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from benchmarks.trials import DEVICE, DTYPE, Timing, timed, trainer_options
from reprolm.data.rows.layout import INPUTS, TARGETS
from reprolm.evaluate.heldout import held_out
from reprolm.train.loop.training_job import Job


def trainer(job: Job, compiled: bool = False) -> Timing:
    """Its default AdamW (fused) and attention (SDPA), with a cosine schedule."""
    timing, phase = Timing(), job.phase
    torch.manual_seed(job.data.seed)
    model = AutoModelForCausalLM.from_config(job.config)
    ids = torch.from_numpy(job.data.rows(0, job.steps * phase.batch)[:, INPUTS])
    with TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            per_device_train_batch_size=phase.batch,
            max_steps=job.steps,
            learning_rate=job.lr,
            lr_scheduler_type="cosine",
            warmup_steps=round(phase.warmup * job.steps),
            weight_decay=phase.weight_decay,
            adam_beta2=phase.betas[1],
            torch_compile=compiled,
            **trainer_options(folder),
        )
        rows = [{"input_ids": row, "labels": row} for row in ids]
        timed(Trainer(model, arguments, train_dataset=rows), timing)
    scores = held_out(model.eval(), "validation", job.val, phase.val_tokens, job.token_bytes)
    timing.val_loss = scores.get("val_loss")
    return timing


def litgpt(job: Job) -> Timing:
    """The step of `litgpt pretrain`: its model and loss, compiled, under Lightning Fabric."""
    import lightning
    from litgpt.config import Config
    from litgpt.model import GPT
    from litgpt.utils import chunked_cross_entropy

    timing, shape, batch = Timing(), job.config, job.phase.batch
    config = Config(
        block_size=job.data.length,
        vocab_size=shape.vocab_size,
        padded_vocab_size=shape.vocab_size,
        n_layer=shape.num_hidden_layers,
        n_head=shape.num_attention_heads,
        n_query_groups=shape.num_key_value_heads,
        n_embd=shape.hidden_size,
        intermediate_size=shape.intermediate_size,
        rotary_percentage=1.0,
        parallel_residual=False,
        bias=False,
        norm_class_name="RMSNorm",
        mlp_class_name="LLaMAMLP",
    )
    precision = "bf16-mixed" if torch.bfloat16 == DTYPE else "32-true"
    fabric = lightning.Fabric(accelerator=DEVICE.type, devices=1, precision=precision)
    model = GPT(config)
    model.apply(model._init_weights)
    model.transformer.wte.weight = model.lm_head.weight
    model = fabric.setup(torch.compile(model))
    optimizer = fabric.setup_optimizers(
        torch.optim.AdamW(model.parameters(), job.lr, fused=DEVICE.type == "cuda")
    )
    for step in range(job.steps):
        rows = torch.from_numpy(job.data.rows(step * batch, (step + 1) * batch)).to(DEVICE)
        logits = model(rows[:, INPUTS].contiguous())
        fabric.backward(chunked_cross_entropy(logits, rows[:, TARGETS].contiguous()))
        fabric.clip_gradients(model, optimizer, max_norm=job.phase.clip)
        optimizer.step()
        optimizer.zero_grad()
        timing.tick(rows[:, TARGETS].numel())
    return timing
