"""LoRA: peft's layers while training, and plain merged weights afterwards."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

DOWN, UP = ".lora_A.default.weight", ".lora_B.default.weight"


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    embeddings: bool

    def inject(self, stock: Any) -> None:
        """Adapt each linear map of the layers, and freeze the rest."""
        from peft import LoraConfig, inject_adapter_in_model

        modules = stock.model.layers.named_modules(prefix="model.layers")
        targets = [name for name, module in modules if isinstance(module, nn.Linear)]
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
