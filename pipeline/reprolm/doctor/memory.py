"""How much memory and disk a job needs, by arithmetic, and what to change when that is too much.

All figures are bytes. A factor of 4 is a tensor in fp32, 8 is AdamW's two fp32 moments, and `size`
is an element in the working precision: 2 in bf16, 4 in fp32. The estimate has been compared with
measured peaks on CPUs only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from reprolm.core.phases import PHASES
from reprolm.model.attention import SHORT_LENGTH
from reprolm.model.families import FAMILIES
from reprolm.model.lora import Lora
from reprolm.model.loss import chunk_rows
from reprolm.runtime import hardware
from reprolm.runtime.settings import HardwareSettings
from reprolm.train.loop.training_job import Job

# The share of a device that a job may fill. The rest is for the allocator and the estimate's error.
USABLE = 0.9
# Allowances, not derived: on a CPU for Python with its libraries, and for torch.compile; on a GPU
# for kernels and the buffers of collectives.
_CPU_RUNTIME, _CPU_COMPILER, _GPU_RUNTIME = 0.45e9, 0.15e9, 2e9
# An allowance, as a share of the short-lived tensors: glibc keeps freed blocks that the next
# tensors do not fit.
_CPU_WASTE = 0.3
# The most elements in a bucket, as `DeepSpeedEngine` configures it.
_DEEPSPEED_BUCKET = 2e8
# Where the search for a layout that fits gives up.
_MOST_RANKS = 1024


@dataclass(frozen=True)
class Budget:
    gpu: bool
    usable: float


def budget(settings: HardwareSettings, device: torch.device | None, ranks: int) -> Budget:
    """What one of a node's `ranks` may use. Without a device, the profile describes a GPU."""
    limits = [settings.memory_gib * 2**30] if settings.memory_gib else []
    limits += [hardware.capacity(device, ranks)] if device else []
    return Budget(device is None or device.type != "cpu", USABLE * min(limits))


@dataclass(frozen=True)
class _Layer:
    """One rank's part of a layer, after tensor parallelism."""

    weights: float
    trained: float
    """How many of the weights learn: all, or LoRA's adapters."""
    kept: float
    """Bytes that the backward pass needs, for each token."""


def _layer(job: Job, index: int, gpu: bool, tp: int) -> _Layer:
    config, size = job.config, _element(job)
    width, ffn, experts, active = config.hidden_size, config.intermediate_size / tp, 1, 1
    queries = config.num_attention_heads * job.head_size / tp
    keys = config.num_key_value_heads * job.head_size / tp
    routed = (
        getattr(config, "num_experts", 0)
        and index not in config.mlp_only_layers
        and (index + 1) % config.decoder_sparse_step == 0
    )
    if routed:
        ffn, experts = config.moe_intermediate_size, config.num_experts
        active = config.num_experts_per_tok
    # The query and output maps, the key and value maps, and each MLP's gate, up and down.
    weights = trained = width * (2 * queries + 2 * keys + 3 * ffn * experts)
    if job.lora:
        # An adapter has rank x (inputs + outputs) weights. Experts get none.
        ends = 4 * width + 2 * queries + 2 * keys + (0 if routed else 3 * (width + ffn))
        trained = job.lora.rank * ends
        weights += trained

    # Attention keeps its queries, output, keys and values. On a GPU the keys and values are
    # repeated for each query head.
    kept = size * (2 * queries + 2 * (queries if gpu else keys))
    if job.masked and not (gpu and size == 2):  # The documents' outputs, and those joined.
        kept += size * queries
    compiled = job.phase.compile != "none" and not (_deepspeed(job) and job.parallel.zero == 3)
    if compiled:
        kept += (4 + 3 * size) * width  # One hidden state in fp32, and three in `size`.
        if not (gpu or job.masked) and size == 2 and job.data.length <= SHORT_LENGTH:
            # `by_matmuls` keeps each head's scores in fp32 and bf16, for about half the keys.
            kept += 3 * job.data.length * queries / job.head_size
    else:
        # Two norms keep two fp32 tensors each. Five linear maps read their outputs: in bf16 each
        # has a copy of its own (5 x 2), and in fp32 they share the two (2 x 4).
        kept += (16 + (10 if size == 2 else 8)) * width
    if FAMILIES[config.model_type].qk_norm:
        # The norms of the queries and keys.
        kept += (size if compiled else 4 + size) * (queries + keys)
    # An MLP keeps its gate, the gate's activation, up and their product; compiled, one fewer.
    mlp = (3 if compiled else 4) * size * ffn
    # Each of a token's experts also has its own input and output.
    kept += active * (mlp + 2 * size * width) if routed else mlp
    return _Layer(weights, trained, kept)


def _element(job: Job) -> int:
    return 4 if job.phase.precision == "fp32" else 2


def _deepspeed(job: Job) -> bool:
    return job.parallel.engine == "deepspeed"


def _moments(job: Job) -> int:
    """Bytes of optimizer state for each weight of the layers: Muon has one moment, AdamW two."""
    return 4 if job.phase.optimizer == "muon" else 8


def _stage(job: Job, stage: int, gpu: bool) -> dict[str, float]:
    """The bytes of each part on a rank of this pipeline stage."""
    config, layout, size = job.config, job.parallel, _element(job)
    count, width = config.num_hidden_layers, config.hidden_size
    first, last, passes = stage == 0, stage == layout.pp - 1, job.rank_batch // job.micro_batch
    mine = (index for index in range(count) if index * layout.pp // count == stage)
    layers = [_layer(job, index, gpu, layout.tp) for index in mine]
    table = config.vocab_size * width
    # The first stage has the embedding and the last the head. A lone stage holds a tied pair once.
    tables = table * (first + last - (first and last and config.tie_word_embeddings))
    learning = not job.lora or job.lora.embeddings
    matrices, largest = sum(each.weights for each in layers), max(each.weights for each in layers)
    adapted = sum(each.trained for each in layers)
    held, trained = matrices + tables, adapted + tables * learning
    state = _moments(job) * adapted + 8 * tables * learning

    shards = layout.dp if layout.zero == 3 else 1
    # Whole at one time under ZeRO-3: the tables, this layer and the next, and one fp32 gradient.
    gathered = size * (tables + 2 * largest) + 4 * largest if shards > 1 else 0
    if _deepspeed(job):
        weights = size * held / shards + 4 * trained / layout.dp
        # ZeRO-1 holds whole gradients. ZeRO-3 copies its share for the optimizer.
        gradients = 4 * trained / layout.dp * {1: 1 + layout.dp, 2: 1, 3: 2}[layout.zero]
        # One fp32 bucket under ZeRO-1 and two beyond it: fitted to a measured run, not derived.
        buckets = min(layout.zero, 2) * 4 * min(_DEEPSPEED_BUCKET, trained)
        state, copies = state / layout.dp, gathered + buckets
    else:
        weights, gradients, state = 4 * held / shards, 4 * trained / shards, state / shards
        copies = gathered
        if shards == 1 and size == 2:  # Autocast's, of the weights.
            copies = 2 * matrices
        if shards > 1 and layout.pp > 1:  # A stage stays whole through all its micro-batches.
            copies = size * held + 4 * trained
        if layout.zero == 0 and layout.dp > 1 and passes > 1:  # DDP's buckets.
            copies += 4 * trained

    tokens = job.micro_batch * job.data.length
    kept = [each.kept for each in layers]
    # A layer that will be recomputed keeps only its fp32 input.
    waiting = 4 * width * len(layers) if job.phase.recompute else sum(kept)
    # Under 1F1B, a stage holds one micro-batch for each stage from itself to the last.
    in_flight = min(passes, layout.pp - stage)
    # The backward pass adds one layer's gradients, taken as half of what a layer keeps, and the
    # whole of a layer that it recomputes.
    activations = tokens * (in_flight * waiting + (0.5 + job.phase.recompute) * max(kept))
    if layout.pp > 1:  # An fp32 buffer for each micro-batch that arrives from either side.
        activations += 8 * width * job.rank_batch * job.data.length

    head = 0.0
    if last:
        rows = min(tokens, chunk_rows(config.vocab_size, not gpu))
        # Uncompiled, `losses_and_slope` has the logits and their gradient (2 bytes each in bf16),
        # a boolean mask and four fp32 temporaries. Compiling fuses the temporaries away.
        each_logit = 3 * size if job.phase.compile != "none" else 21
        # The hidden states and their gradient count three times in fp32, and twice in `size`.
        head = rows * config.vocab_size * each_logit + tokens * width * (12 + 2 * size)
        # The head's bf16 copy, its fp32 gradient, and one chunk's bf16 share of that gradient.
        head += table * (2 * (size == 2) + learning * (4 + 2 * (size == 2)))
    runtime = _GPU_RUNTIME
    if not gpu:
        runtime = _CPU_RUNTIME + _CPU_COMPILER * (job.phase.compile != "none")
        runtime += _CPU_WASTE * (activations + copies)
    return {
        "weights": weights,
        "gradients": gradients,
        "optimizer": state,
        "copies": copies,
        "activations": activations,
        "loss": head,
        "runtime": runtime,
    }


def by_part(job: Job, gpu: bool) -> dict[str, float]:
    """Bytes on the fullest rank. The parts do not all peak at once, so their sum errs high."""
    stages = (_stage(job, stage, gpu) for stage in range(job.parallel.pp))
    fullest = max(stages, key=lambda parts: sum(parts.values()))
    if not gpu and not _deepspeed(job) and checkpoints(job)[1] > 1:
        # Any but the last is copied to the host's memory, and written while training goes on.
        fullest["checkpoint"] = stored(job)[0] / job.parallel.ranks
    return fullest


def total(job: Job, gpu: bool) -> float:
    return sum(by_part(job, gpu).values())


def stored(job: Job) -> tuple[float, float]:
    """The bytes of a checkpoint, and of the finished model."""
    config = job.config
    layers = [_layer(job, index, False, 1) for index in range(config.num_hidden_layers)]
    tables = config.vocab_size * config.hidden_size * (2 - config.tie_word_embeddings)
    model = 4 * (sum(each.weights for each in layers) + tables)
    in_layers = (4 + _moments(job)) * sum(each.trained for each in layers)
    return in_layers + 12 * tables * (not job.lora or job.lora.embeddings), model


def checkpoints(job: Job) -> tuple[int, int]:
    """How many are on disk while one is written, and how many with those kept for good."""
    phase = job.phase
    rolling = min(phase.keep_last + 1, -(-job.steps // phase.checkpoint_every))
    kept = job.steps // phase.keep_every if phase.keep_every else 0
    return rolling, rolling + kept + (phase.schedule == "wsd") + job.keep_best


def largest_micro_batch(job: Job, room: Budget, most: int | None = None) -> int | None:
    """The largest that fits and is no more than `most`; None if not even one row fits."""
    sizes = (size for size in job.micro_batches if size <= (most or size))
    fitting = (n for n in sizes if total(job.changed(micro_batch=n), room.gpu) <= room.usable)
    return next(fitting, None)


def fitted(job: Job, room: Budget) -> Job:
    """The job with a number for `micro_batch: auto`."""
    if job.phase.micro_batch != "auto":
        return job
    # With few micro-batches, a pipeline's stages spend much of a step waiting for each other.
    most = max(1, job.rank_batch // (4 * job.parallel.pp)) if job.parallel.pp > 1 else None
    return job.changed(micro_batch=largest_micro_batch(job, room, most) or 1)


def _lighter(job: Job, gpu: bool) -> Iterator[tuple[list[str], Job]]:
    """Settings that save memory, the cheapest first. Each adds to the one before."""

    def laid_out(**changes: int) -> Job:
        return replace(job, parallel=job.parallel.model_copy(update=changes))

    words: list[str] = []
    yield words, job
    if not job.phase.recompute:
        words, job = [f"{job.name}.recompute=true"], job.changed(recompute=True)
        yield words, job
    if job.parallel.zero < 3:
        words, job = [*words, "parallel.zero=3"], laid_out(zero=3)
        if job.parallel.dp > 1:
            yield words, job
    # More ranks on a CPU would only share the same memory.
    while gpu and job.rank_batch % 2 == 0 and job.parallel.ranks < _MOST_RANKS:
        job = laid_out(ranks=2 * job.parallel.ranks)
        yield [*words, f"parallel.ranks={job.parallel.ranks}"], job


def _first_that_fits(job: Job, room: Budget) -> str | None:
    for words, lighter in _lighter(job, room.gpu):
        if size := largest_micro_batch(lighter, room, job.micro_batch):
            needs = gigabytes(total(lighter.changed(micro_batch=size), room.gpu))
            words = words + [f"{job.name}.micro_batch={size}"] * (size != job.micro_batch)
            return f"{' '.join(words)} (about {needs})"
    return None


def advice(job: Job, room: Budget) -> str:
    """What would fit. The first choice trains the same model, so a run resumes under it."""
    choices = [_first_that_fits(job, room)]
    adaptable = job.parallel.tp == 1 and job.phase.optimizer == "adamw"
    if PHASES[job.name].chat and not job.lora and adaptable and not largest_micro_batch(job, room):
        adapted = replace(job, lora=Lora(16, 32, embeddings=True))
        if rest := _first_that_fits(adapted, room):
            choices.append(f"{job.name}.lora_rank=16 {rest}")
    if any(choices):
        return f"Set {', or '.join(filter(None, choices))}."
    return (
        f"No {job.name}.micro_batch is enough, even with recompute and parallel.zero=3. Try "
        "parallel.pp, parallel.tp, a shorter model.length or a smaller model."
    )


def shortage(job: Job, room: Budget) -> str | None:
    """A warning with advice if the job does not fit; otherwise None."""
    if (needed := total(job, room.gpu)) <= room.usable:
        return None
    return (
        f"{job.name} needs about {gigabytes(needed)} on a device, and {gigabytes(room.usable)} "
        f"is usable. {advice(job, room)}"
    )


def after_running_out(job: Job, device: torch.device) -> str:
    """The message for a job that has run out of memory, with settings that need a tenth less."""
    room = budget(job.hardware, device, 1)
    needed = total(job, room.gpu)
    # Whatever the estimate said, this much was too much.
    room = replace(room, usable=min(room.usable, 0.9 * needed))
    return (
        f"{job.name}: the device ran out of memory at a micro-batch of {job.micro_batch}, for "
        f"which the estimate was {gigabytes(needed)}. {advice(job, room)} Another process may "
        "also be holding memory. `reprolm plan` shows the parts."
    )


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{2 if size < 1e10 else 1}f} GB"
