"""LoRA: peft's layers while training, and plain merged weights afterwards."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

from reprolm.core import paths
from reprolm.core.errors import UserError

DOWN, UP = ".lora_A.default.weight", ".lora_B.default.weight"


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    embeddings: bool
    targets: Sequence[str] | None = None
    """The last names of the linear maps to adapt; None is all of them."""

    def facts(self) -> dict[str, Any]:
        """Its entry in a run's identity."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    def inject(self, stock: Any) -> None:
        """Adapt the layers' linear maps, and freeze the rest."""
        from peft import LoraConfig, inject_adapter_in_model

        modules = stock.model.layers.named_modules(prefix="model.layers")
        linear = {name: name.rpartition(".")[2] for name, m in modules if isinstance(m, nn.Linear)}
        if absent := set(self.targets or ()).difference(linear.values()):
            raise UserError(
                f"lora_targets lists {min(absent)}, which this model has only in its experts, and "
                "those take no adapters. Leave it out."
            )
        targets = [name for name, kind in linear.items() if kind in (self.targets or [kind])]
        config = LoraConfig(r=self.rank, lora_alpha=self.alpha, target_modules=targets)
        inject_adapter_in_model(config, stock, low_cpu_mem_usage=True)
        for module in (stock.model.embed_tokens, stock.lm_head):
            module.weight.requires_grad_(self.embeddings)

    def merged(
        self, weights: Callable[[str], Tensor], names: Container[str]
    ) -> Callable[[str], Tensor]:
        """The same weights, with each adapter among `names` added to its matrix."""

        def merge(name: str) -> Tensor:
            stem = name.removesuffix(".weight")
            if stem + UP not in names:
                return weights(name)
            scale = self.alpha / self.rank
            return weights(name).addmm(weights(stem + UP), weights(stem + DOWN), alpha=scale)

        return merge

    def save(self, folder: Path, weights: Callable[[str], Tensor], names: Iterable[str]) -> None:
        """Store the adapters among `names` beside the merged model, for the export."""
        own = (n for n in names if n.endswith((DOWN, UP)) and not n.startswith("optimizer."))
        # One key, as safetensors writes several in any order.
        save_file({n: weights(n) for n in own}, folder / paths.LORA, {"alpha": str(self.alpha)})
