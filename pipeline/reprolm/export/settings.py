"""Settings of the export stage."""

from typing import Annotated, Literal

from pydantic import Field

from reprolm.core.params import Positive, Settings
from reprolm.model.families import FAMILIES

_LLAMA_CPP_MOST = 512  # Its arrays of layers and of experts have a fixed size.
_Format = Literal["hf", "gguf", "megatron", "adapter", "onnx"]


class ExportSettings(Settings):
    formats: Annotated[list[_Format], Field(min_length=1)] = ["hf"]
    """What to write under models/export: any of hf, gguf, megatron, adapter and onnx."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of hf and megatron. auto is bf16 if the model came or trained so, and rounding spares it."""
    languages: list[Annotated[str, Field(pattern=r"^[a-z]{2,3}$")]] = []
    """For the card: the model's languages, as ISO 639 codes."""
    gguf_types: Annotated[list[Literal["f16", "q8_0"]], Field(min_length=1)] = ["f16", "q8_0"]
    """One file for each. The Modelfile names the first."""
    gguf_modelfile: bool = True
    """Write Ollama's Modelfile with gguf. A chat template that Ollama cannot hold needs false."""
    megatron_tp: Positive = 1
    """Tensor-parallel ranks of the Megatron checkpoint, whatever the layout of training."""
    megatron_pp: Positive = 1
    """Its pipeline stages."""
    megatron_impl: Literal["local", "transformer_engine"] = "local"
    """Megatron's --transformer-impl, which decides the names of the norms."""

    def check_shape(
        self,
        family: str,
        layers: int,
        heads: int,
        kv_heads: int,
        *,
        rows: list[int],
        experts: int,
        routed: int,
        lone_expert: bool,
    ) -> None:
        """Raise ValueError if one of `formats` cannot hold a model of this family and shape.

        `rows` are the sizes that TP must divide, and `routed` counts the layers with experts.
        With `lone_expert`, each token goes to one expert, whose weight is renormalised to 1.
        """
        for name in self.formats:
            if not FAMILIES[family].exports_as(name):
                raise ValueError(
                    f"a {family} model cannot be exported as {name}. Leave {name} out."
                )
        if "gguf" in self.formats:
            remedy = "Export it as hf or megatron, not gguf."
            if experts and routed != layers:
                raise ValueError(
                    f"llama.cpp needs experts in every layer of a {family}, and this model has "
                    f"them in {routed} of {layers}. {remedy}"
                )
            if max(layers, experts) > _LLAMA_CPP_MOST:
                raise ValueError(
                    f"llama.cpp takes at most {_LLAMA_CPP_MOST} layers or experts. {remedy}"
                )
        if "megatron" not in self.formats:
            return
        if lone_expert:
            raise ValueError(
                "Megatron refuses one active expert whose weight is renormalised. Set "
                "model.active_experts to 2 or more, or leave megatron out."
            )
        tps = [
            tp
            for tp in _divisors(heads)
            if not (kv_heads % tp and tp % kv_heads) and not any(size % tp for size in rows)
        ]
        for key, given, valid, what in (
            ("tp", self.megatron_tp, tps, f"this model's {heads} heads, {kv_heads} KV and its FFN"),
            ("pp", self.megatron_pp, _divisors(layers), f"this model's {layers} layers"),
        ):
            if given not in valid:
                raise ValueError(
                    f"Megatron cannot split {what} {given} ways. Set export.megatron_{key} "
                    f"(--{key} of `reprolm convert`) to one of {', '.join(map(str, valid))}."
                )


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


class ExportParams(Settings):
    export: ExportSettings
