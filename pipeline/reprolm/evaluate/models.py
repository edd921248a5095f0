"""Loading a model to evaluate, from this workspace or from elsewhere."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import GenerationConfig

from reprolm.core.errors import UserError
from reprolm.model import transformers_loading
from reprolm.model.precision import choose_dtype
from reprolm.runtime import hardware


def find_device(name: str) -> torch.device:
    """Return the device that a name such as `auto` or `cuda:1` stands for."""
    kind, _, index = name.partition(":")
    return hardware.pick_device(kind, int(index or 0))


@dataclass
class Model:
    """A transformers model with its tokenizer."""

    name: str
    folder: Path
    network: Any
    tokenizer: Any

    @classmethod
    def load(cls, name: str, folder: Path, device: str, precision: str) -> Self:
        place = find_device(device)
        if precision == "auto" and place.type == "cpu":
            precision = "fp32"  # It is exact. A large model would not fit on a GPU in it.
        dtype = torch.float16 if precision == "fp16" else choose_dtype(precision, place)
        try:
            tokenizer, network = (
                transformers_loading.load_tokenizer(folder),
                transformers_loading.load_model(folder, place, dtype),
            )
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{name} cannot be loaded as a language model: {cause}") from None
        own = network.generation_config.eos_token_id
        stops = own if isinstance(own, list) else [own]
        if not (folder / "generation_config.json").exists():
            # A phase's folder may have none, and its model would talk on past the end of its reply.
            stops = [*transformers_loading.stop_tokens(tokenizer), *stops]
        stops = [stop for stop in dict.fromkeys(stops) if stop is not None]
        # Only the stop ids, as a score must not depend on a folder's sampling settings.
        network.generation_config = GenerationConfig(eos_token_id=stops or None)
        return cls(name, folder, network, tokenizer)

    @cached_property
    def sha256(self) -> str:
        """What `cat model*.safetensors | sha256sum` prints."""
        total = hashlib.sha256()
        for path in sorted(self.folder.glob("model*.safetensors")):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: total)
        return total.hexdigest()

    @property
    def context(self) -> int:
        return getattr(self.network.config.get_text_config(), "max_position_embeddings", 0) or 2048

    @property
    def precision(self) -> str:
        return {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(self.network.dtype, "fp32")

    def logits(self, ids: Tensor, last: int, **options: Any) -> Tensor:
        """Return logits for only the `last` positions, as the output layer is costly."""
        output = self.network(ids.to(self.network.device), logits_to_keep=last, **options)
        return output.logits[:, -last:]

    def check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise UserError(
                f"the output of {self.name} is not a number. Its training has diverged, or it "
                "overflows in this precision: try fp32."
            )
