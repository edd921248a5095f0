"""ZeRO stages 1 to 3, with AdamW. DeepSpeed is imported here and nowhere else."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from reprolm.data.rows.layout import INPUTS
from reprolm.model.batch import Batch
from reprolm.model.network import Routed
from reprolm.runtime.world import World
from reprolm.train.loop.engine import Engine, State
from reprolm.train.loop.optimizer import EPSILON, MOMENTS, decays, state_key
from reprolm.train.loop.training_job import Job


def _import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.WARNING)
    import deepspeed

    # On a CPU it would spend most of a minute compiling an all-reduce that gloo already has.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(dist.get_backend(), dist_init_required=False)
    return deepspeed


class DeepSpeedEngine(Engine):
    def __init__(self, job: Job, world: World) -> None:
        super().__init__(job, world)
        self._deepspeed = _import_deepspeed(world.device)
        self._shapes = {name: weight.shape for name, weight in self.network.named_weights()}
        decayed = {name for name, weight in self.network.named_weights() if decays(weight)}
        start = job.starting_weights()
        self._fill(start)
        self._weights = {name: w for name, w in self.network.named_weights() if w.requires_grad}
        if self.network.expert_layers:
            # ZeRO-3 hangs unless all ranks call the same modules, and routing differs by rank.
            self._deepspeed.utils.set_z3_leaf_modules(self.network, [Routed])
        # ZeRO-3's hooks on every linear map would cut a compiled layer into pieces.
        self._compile(layers=job.parallel.zero < 3)
        groups = [
            {
                "params": [w for n, w in self._weights.items() if (n in decayed) == on],
                "weight_decay": job.phase.weight_decay * on,
            }
            for on in (True, False)
        ]
        groups = [group for group in groups if group["params"]]
        betas = (job.phase.betas[0], job.phase.betas[1])
        self._adamw = torch.optim.AdamW(groups, 0.0, betas, EPSILON, fused=True)
        self._engine, *_ = self._deepspeed.initialize(
            model=self.network, optimizer=self._adamw, config=self._config()
        )
        # ZeRO-1 and 2 look for the state of every group as soon as the first has stepped.
        for flat in (flat for group in self._adamw.param_groups for flat in group["params"]):
            moments = {kind: torch.zeros_like(flat) for kind in MOMENTS}
            self._adamw.state[flat] = {"step": flat.new_zeros(()), **moments}
        if self.dtype != torch.float32:
            # DeepSpeed makes its master weights from the rounded ones.
            for name, weight in self._weights.items():
                exact = start(name).to(world.device, torch.float32)
                self._deepspeed.utils.safe_set_full_fp32_param(weight, exact)
        self._warm_up()

    def _config(self) -> dict[str, Any]:
        return {
            "train_micro_batch_size_per_gpu": self.job.micro_batch,
            # The loss is weighted already, and _backward marks where a step ends.
            "gradient_accumulation_steps": 1,
            "gradient_clipping": self.job.phase.clip or 0.0,
            "zero_optimization": {"stage": self.job.parallel.zero, **self._sizes()},
            "bf16": {"enabled": self.dtype == torch.bfloat16},
            "data_types": {"grad_accum_dtype": "fp32"},
            "communication_data_type": "fp32",
        }

    def _sizes(self) -> dict[str, int]:
        # The default reserves 2 GB a bucket, however small the model.
        size = min(200_000_000, sum(shape.numel() for shape in self._shapes.values()) // 2 * 2)
        return {
            "reduce_bucket_size": size,
            "allgather_bucket_size": size,
            "stage3_max_reuse_distance": size // 2,
            # Only norms and biases stay whole, at any model size.
            "stage3_param_persistence_threshold": self.job.config.hidden_size,
        }

    def _fill(self, start: Callable[[str], Tensor]) -> None:
        """Give each module its weights. ZeRO-3 shards each at once, so no rank holds them all."""
        names = {weight: name for name, weight in self.network.named_weights()}
        made: dict[str, nn.Parameter] = {}
        for module in self.network.modules():
            own = dict(module.named_parameters(recurse=False))
            for key, meta in own.items():
                if (name := names[meta]) not in made:
                    made[name] = nn.Parameter(
                        start(name).to(self.world.device, self.dtype), meta.requires_grad
                    )
                setattr(module, key, made[name])
            if own and self.job.parallel.zero == 3:
                self._deepspeed.zero.Init(
                    module, config_dict_or_path=self._config(), dtype=self.dtype
                )

    def _forward(self, batch: Batch) -> None:
        self._engine(batch.rows[:, INPUTS], **batch.tensors())

    def _backward(self, batch: Batch) -> None:
        passes = batch.split(self.job.micro_batch)
        for number, micro in enumerate(passes, 1):
            self._engine.set_gradient_accumulation_boundary(number == len(passes))
            self._engine.backward(self._engine(micro.rows[:, INPUTS], **micro.tensors()).sum())

    def _update(self, step: int, lr: float) -> Tensor:
        for group in self._adamw.param_groups:
            group["lr"] = lr
        for state in self._adamw.state.values():
            state["step"].fill_(step)
        self._engine.step()
        found = self._engine.get_global_grad_norm()
        norm = torch.as_tensor(found).to(self.world.device, torch.float64).reshape(())
        return norm.where(norm >= 0, math.nan)  # DeepSpeed reports a non-finite norm as -1.

    def _entries(self) -> Iterator[tuple[str, str, str | None, int]]:
        """Each checkpoint key, its parameter and kind of state, and the rank that stores it."""
        for number, name in enumerate(self._weights):
            yield name, name, None, number % self.world.size
            for kind in MOMENTS:
                yield state_key(name, kind), name, kind, number % self.world.size

    def state(self) -> State:
        access, state = self._deepspeed.utils, {}
        for key, name, kind, owner in self._entries():
            if kind is None:
                tensor = access.safe_get_full_fp32_param(self._weights[name])
            else:
                tensor = access.safe_get_full_optimizer_state(self._weights[name], kind)
            if owner == self.world.rank:
                state[key] = tensor.detach().to("cpu", copy=True)
        return state

    @torch.no_grad()
    def restore(self, read_into: Callable[[State], None]) -> None:
        access, entries = self._deepspeed.utils, list(self._entries())
        mine = {
            key: torch.empty(self._shapes[n])
            for key, n, _, owner in entries
            if owner == self.world.rank
        }
        read_into(mine)
        for key, name, kind, owner in entries:
            weight = self._weights[name]
            tensor = mine.pop(key) if key in mine else torch.empty(self._shapes[name])
            tensor = tensor.to(self.world.device)
            dist.broadcast(tensor, owner)
            if kind is not None:
                access.safe_set_full_optimizer_state(weight, tensor, kind)
                continue
            access.safe_set_full_fp32_param(weight, tensor)
            with self._deepspeed.zero.GatheredParameters([weight], modifier_rank=0):
                weight.copy_(tensor)
