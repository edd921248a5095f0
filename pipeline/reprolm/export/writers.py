"""The formats that a model can be exported in."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from reprolm.core import files, paths
from reprolm.core.errors import UserError, say
from reprolm.export import adapter, gguf_file, huggingface, megatron, onnx_genai, rounding
from reprolm.export.settings import ExportSettings
from reprolm.export.stored_model import Model, open_folder
from reprolm.model import generation
from reprolm.model.stock_check import check_against_stock

Writer = Callable[[Model, Path, ExportSettings], dict[str, float]]
WRITERS: dict[str, Writer] = {
    "hf": huggingface.write,
    "gguf": gguf_file.write,
    "megatron": megatron.write,
}


def export_all(
    model: Path, tokenizer: Path, out: Path, settings: ExportSettings, before: Path | None = None
) -> dict[str, dict[str, float]]:
    """Write and check each format in its own folder under `out`, and return its figures.

    `before` is the model that this one was fine-tuned from.
    """
    if files.sha256(model / "tokenizer.json") != files.sha256(tokenizer / "tokenizer.json"):
        raise UserError(f"{model} was trained with another tokenizer. Run `dvc repro`.")
    # The phase's copy of the tokenizer has the chat template only if the model has learnt it.
    source, figures = open_folder(model), dict[str, dict[str, float]]()
    if (model / paths.PROBE).exists():
        # One mean loss hardly moves with another activation, and a run may predate this check.
        check_against_stock(source.config, source.shape.length, masked=False)
    if generation.SPEC.exists():
        source = replace(source, stated_generation=_published_generation())
    writers = WRITERS | {"hf": huggingface.link, "adapter": adapter.write, "onnx": onnx_genai.write}
    # GGUF has number formats of its own, and an adapter is small.
    sources = dict.fromkeys(settings.formats, source)
    if rounded := sources.keys() & {"hf", "megatron"}:
        earlier = open_folder(before) if before else None
        sources |= dict.fromkeys(
            rounded, rounding.in_precision(source, settings.precision, earlier)
        )
    for name, own in sources.items():
        say(f"export: {model} as {name}")
        figures[name] = writers[name](own, out / name, settings)
    return figures


def _published_generation() -> generation.Generation:
    """Return the settings of `model.init_from`, which may have changed since training."""
    if (settings := files.read_json(generation.SPEC)["settings"]) is None:
        raise UserError(
            "resolve could not read the stop tokens and sampling settings of model.init_from. Run "
            "`reprolm fetch` where its folder or the Hub can be reached. To export without them, "
            f'set "settings" to {{}} in {generation.SPEC}.'
        )
    return settings
