"""A model on disk, whatever its format, read one tensor at a time."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import AutoConfig

from reprolm.core.errors import UserError
from reprolm.export.shape import Shape
from reprolm.model import architecture, config_file, generation, transformers_loading
from reprolm.model.generation import Generation
from reprolm.model.network import EMBEDDING, HEAD
from reprolm.model.weights import Weights, stored_weights


@dataclass(frozen=True)
class Model:
    """A config, a tokenizer's folder, and a function that reads a weight by name."""

    place: Path
    config: Any
    weights: Weights
    """Reads a weight by transformers' name. A layer's experts are stacked in two tensors."""
    tokenizer_folder: Path
    stated_generation: Generation
    original: "Model | None" = None
    """The model as it is stored, if `weights` gives another number format."""

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(config_file.both_forms(self.config.to_dict()), self.place)

    @cached_property
    def sizes(self) -> dict[str, torch.Size]:
        """The shape of every weight. A tied head has no entry of its own."""
        return {name: p.shape for name, p in architecture.skeleton(self.config).named_parameters()}

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = open_tokenizer(self.tokenizer_folder)
        if (needed := max(tokenizer.get_vocab().values()) + 1) > self.shape.vocab_size:
            raise UserError(
                f"the tokenizer in {self.tokenizer_folder} has {needed} tokens, and {self.place} "
                f"has embeddings for {self.shape.vocab_size}. Use the one that it was trained with."
            )
        return tokenizer

    @cached_property
    def generation(self) -> Generation:
        """The stated settings, with the tokens that end the tokenizer's texts and turns."""
        return transformers_loading.with_tokens(self.stated_generation, self.tokenizer)

    @property
    def stops(self) -> list[int]:
        """The ids that end generation, of those that the model can produce."""
        return [n for n in self.generation["eos_token_id"] if 0 <= n < self.shape.vocab_size]

    @torch.inference_mode()
    def logits(self, ids: list[int]) -> Tensor:
        """Run transformers' forward pass in fp32, loading each weight only while it is in use."""
        network = architecture.skeleton(self.config).eval()
        network.model.rotary_emb = type(network.model.rotary_emb)(self.config)
        prefixes = {module: prefix for prefix, module in network.named_modules()}

        def load(module: nn.Module, _: Any) -> None:
            for own, _ in list(module.named_parameters(recurse=False)):
                name = f"{prefixes[module]}.{own}"
                weight = self.weights(EMBEDDING if name == HEAD and self.shape.tied else name)
                setattr(module, own, nn.Parameter(weight.float(), requires_grad=False))

        def drop(module: nn.Module, *_: Any) -> None:
            for own, weight in list(module.named_parameters(recurse=False)):
                setattr(module, own, nn.Parameter(weight.to("meta"), requires_grad=False))

        for module in prefixes:
            module.register_forward_pre_hook(load)
            module.register_forward_hook(drop)
        return network(torch.tensor([ids]), use_cache=False).logits[0]


def open_tokenizer(folder: Path) -> Any:
    if not (folder / "tokenizer.json").is_file():
        raise UserError(f"{folder} has no tokenizer.json. Save the model's tokenizer there.")
    try:
        tokenizer = transformers_loading.load_tokenizer(folder)
    except UserError:
        raise
    except Exception as error:  # tokenizers raises no narrower class.
        raise UserError(f"the tokenizer in {folder} cannot be loaded: {error!r}") from None
    if tokenizer.eos_token_id is None:
        raise UserError(f'{folder} names no end token. Set "eos_token" in tokenizer_config.json.')
    return tokenizer


def open_config(folder: Path) -> Any:
    Shape.read(folder / "config.json")  # For its messages.
    try:
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Its validators raise classes of their own.
        cause = " ".join(str(error).split())
        raise UserError(f"transformers cannot read {folder}/config.json: {cause}") from None


def open_folder(folder: Path) -> Model:
    """Open a Hugging Face folder. Refuses weights that its config.json has no place for."""
    config = open_config(folder)
    model = Model(folder, config, stored_weights(config, folder), folder, generation.read(folder))
    stored: dict[str, list[int]] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        with safe_open(path, "pt") as file:
            names = file.keys()
            stored |= {name: file.get_slice(name).get_shape() for name in names}
    if not stored:
        raise UserError(f"{folder} has no model*.safetensors. Save the model in that format.")
    for name, size in stored.items():
        fused = re.sub(r"experts\.\d+\..*", "experts.down_proj", name)
        if fused not in model.sizes and name != HEAD and not name.endswith("rotary_emb.inv_freq"):
            raise UserError(f"{folder} holds {name}, which its config.json has no place for.")
        if name in (EMBEDDING, HEAD) and size[0] != model.shape.vocab_size:
            raise UserError(
                f"{folder}: {name} has {size[0]} rows, but config.json says {config.vocab_size}."
            )
    return model
