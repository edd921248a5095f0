"""One process, DDP, FSDP2, and tensor and pipeline parallelism, all of them PyTorch's own."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from reprolm.data.rows.layout import INPUTS
from reprolm.model.batch import Batch
from reprolm.model.network import EMBEDDING
from reprolm.runtime.heap import keep_freed_memory
from reprolm.runtime.world import World
from reprolm.train.loop.engine import Engine, State
from reprolm.train.loop.optimizer import Optimizer, local, share_of
from reprolm.train.loop.training_job import Job

_BY_OUTPUT = (
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "mlp.gate_proj",
    "mlp.up_proj",
)
_BY_INPUT = ("self_attn.o_proj", "mlp.down_proj")


class TorchEngine(Engine):
    def __init__(self, job: Job, world: World) -> None:
        super().__init__(job, world)
        if world.device.type == "cpu":
            keep_freed_memory()
        layout = job.parallel
        self._model: Any = self.network
        self._pipeline: Any = None
        self._partial: list[tuple[Tensor, Any]] = []
        if world.size > 1:
            shape, names = (layout.pp, layout.dp, layout.tp), ("pp", "dp", "tp")
            mesh = init_device_mesh(world.device.type, shape, mesh_dim_names=names)
            self._shard(mesh)
        self._compile()
        self._weights = {name: w for name, w in self._fill().items() if w.requires_grad}
        if world.size > 1:
            self._connect(mesh)
        self._optimizer = Optimizer(
            self._weights, job.phase, self.dtype, job.muon_by_gram, self._muon_group()
        )
        copies = [self._copies(name, weight) for name, weight in self._weights.items()]
        self._norm_shares = 1 / torch.tensor(copies, device=world.device)
        self._warm_up()

    def _shard(self, mesh: DeviceMesh) -> None:
        """Split the network while it is still on the meta device, so no rank holds it whole."""
        layout, blocks = self.job.parallel, list(self.network.model.layers.values())
        if layout.tp > 1:
            plan: dict[str, Any] = {name: ColwiseParallel() for name in _BY_OUTPUT}
            plan |= {name: RowwiseParallel() for name in _BY_INPUT}
            for block in blocks:
                parallelize_module(block, mesh["tp"], plan)
        if layout.zero == 3 and layout.dp > 1:
            policy = MixedPrecisionPolicy(self.dtype, torch.float32, cast_forward_inputs=False)
            for module in (*blocks, self.network):
                # In a pipeline, gathering the weights again for each micro-batch costs too much.
                reshard = layout.pp == 1 and module is not self.network
                fully_shard(
                    module, mesh=mesh["dp"], mp_policy=policy, reshard_after_forward=reshard
                )

    @torch.no_grad()
    def _fill(self) -> State:
        """Move the network to its device, with this rank's part of the starting weights."""
        network = self.network
        tied = network.config.tie_word_embeddings and network.first and network.last
        network.to_empty(device=self.world.device)
        if tied:  # to_empty gives each module a parameter of its own.
            network.lm_head.weight = network.model.embed_tokens.weight
        weights, start = dict(network.named_weights()), self.job.starting_weights()
        for name, weight in weights.items():
            local(weight).copy_(share_of(start(name).float(), weight))
        return dict(weights)

    def _connect(self, mesh: DeviceMesh) -> None:
        """Set up DDP and the pipeline, and list the gradients that `_update` must sum itself."""
        layout = self.job.parallel
        if layout.zero == 0 and layout.dp > 1:
            self._model = DistributedDataParallel(self.network, gradient_as_bucket_view=True)
        if layout.tp > 1:
            # These norms are whole on each rank, but see only that rank's heads.
            norms = (
                w for name, w in self._weights.items() if ".self_attn." in name and "_norm" in name
            )
            self._partial += [(weight, mesh["tp"].get_group()) for weight in norms]
        if layout.pp > 1:
            self._pipeline = self._schedule(mesh)
            if self.job.config.tie_word_embeddings:
                ends = mesh.mesh[[0, -1]].flatten(1).T.tolist()
                group, _ = dist.new_subgroups_by_enumeration(ends)
                if EMBEDDING in self._weights:
                    self._partial.append((self._weights[EMBEDDING], group))

    def _schedule(self, mesh: DeviceMesh) -> Any:
        from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

        # Given static shapes, torch would open this communicator in mid-step, where that can hang.
        group = mesh["pp"].get_group()
        dist.all_reduce(torch.zeros(1, device=self.world.device), group=group)
        stages, passes = self.job.parallel.pp, self.job.rank_batch // self.job.micro_batch
        # Left to infer these shapes, it runs the model on uninitialised memory, which can be NaN.
        shape = (self.job.micro_batch, self.job.data.length)
        ids = torch.empty(shape, dtype=torch.int64, device="meta")
        hidden = torch.empty(*shape, self.job.config.hidden_size, device="meta", requires_grad=True)
        loss = torch.empty(1, device="meta", requires_grad=True)
        stage = PipelineStage(
            self.network,
            self.stage,
            stages,
            self.world.device,
            input_args=ids if self.network.first else hidden,
            output_args=loss if self.network.last else hidden,
            group=group,
        )
        kind = Schedule1F1B if passes >= stages else ScheduleGPipe
        return kind(stage, passes, loss_fn=lambda loss, _: loss.sum(), scale_grads=False)

    def _muon_group(self) -> dist.ProcessGroup | None:
        """The ranks that share Muon's work: those of this pipeline stage, if it has several."""
        size = self.world.size // self.job.parallel.pp
        if size == 1 or self.job.phase.optimizer != "muon":
            return None
        return dist.group.WORLD if size == self.world.size else dist.new_subgroups(size)[0]

    def _copies(self, name: str, weight: Tensor) -> float:
        """How many ranks hold the same piece of this parameter's gradient."""
        layout, pieces = self.job.parallel, 1
        if isinstance(weight, DTensor):
            sizes = zip(weight.device_mesh.shape, weight.placements, strict=True)
            pieces = math.prod(size for size, place in sizes if not place.is_replicate())
        at_both_ends = name == EMBEDDING and layout.pp > 1 and self.job.config.tie_word_embeddings
        return layout.dp * layout.tp / pieces * (2 if at_both_ends else 1)

    def _through_pipeline(self, run: Callable[..., object], batch: Batch) -> None:
        rows = batch.rows
        inputs = (rows[:, INPUTS].contiguous(),) if self.network.first else ()
        run(*inputs, target=rows if self.network.last else None, **batch.tensors())

    def _forward(self, batch: Batch) -> None:
        if self._pipeline:
            self._through_pipeline(self._pipeline.eval, batch)
        else:
            self.network(batch.rows[:, INPUTS], **batch.tensors())
        # Without a backward pass FSDP leaves weights gathered, and they would go stale.
        for module in self.network.modules():
            if hasattr(module, "reshard"):
                module.reshard()  # type: ignore[operator]

    def _backward(self, batch: Batch) -> None:
        if self._pipeline:
            self._through_pipeline(self._pipeline.step, batch)
            return
        passes = batch.split(self.job.micro_batch)
        for number, micro in enumerate(passes, 1):
            hold = number < len(passes) and self._model is not self.network
            with self._model.no_sync() if hold else nullcontext():
                self._model(micro.rows[:, INPUTS], **micro.tensors()).backward()

    @torch.no_grad()
    def _update(self, step: int, lr: float) -> Tensor:
        for weight, group in self._partial:
            dist.all_reduce(local(weight.grad), group=group)  # type: ignore[arg-type]
        grads = [local(weight.grad) for weight in self._weights.values()]  # type: ignore[arg-type]
        squares = torch.stack(torch._foreach_norm(grads)).square() * self._norm_shares
        norm = self.world.sum(squares.sum()).double().sqrt()
        if (clip := self.job.phase.clip) is not None:
            scale = (torch.full_like(norm, clip) / (norm + 1e-6)).where(norm > clip, 1).float()
            if not scale.is_cpu or scale != 1:  # Only a CPU can look without waiting.
                torch._foreach_mul_(grads, scale)
        self._optimizer.step(step, lr, self.job.muon_scale)
        for weight in self._weights.values():
            weight.grad = None
        return norm

    def state(self) -> State:
        weights = {name: weight.detach() for name, weight in self._weights.items()}
        return weights | self._optimizer.state

    def restore(self, read_into: Callable[[State], None]) -> None:
        read_into(self.state())
