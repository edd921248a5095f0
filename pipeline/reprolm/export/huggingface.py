"""The Hugging Face export, and its check against the trainer."""

from pathlib import Path

import torch

from reprolm.core import files
from reprolm.export import comparison
from reprolm.export.settings import ExportSettings
from reprolm.export.stored_model import Model, open_folder
from reprolm.model import transformers_loading
from reprolm.model.weights import write_model


def link(model: Model, out: Path, settings: ExportSettings) -> dict[str, float]:
    """Export a phase's model by linking its files, and check it by loading it with transformers."""
    model.write_tokenizer(out)
    for path in [model.place / "config.json", *sorted(model.place.glob("model*.safetensors*"))]:
        files.link_or_copy(path, out / path.name)
    transformers_loading.load_tokenizer(out)
    reloaded = transformers_loading.load_model(out, torch.device("cpu"))
    with torch.inference_mode():
        figures = comparison.against_trainer(
            model, lambda ids: reloaded(torch.tensor([ids])).logits[0]
        )
    return {"parameters": reloaded.num_parameters(), **figures}


def write(model: Model, out: Path, settings: ExportSettings) -> dict[str, float]:
    """Write a model of any format as a Hugging Face folder, and check that it reloads the same."""
    model.write_tokenizer(out)
    write_model(out, model.config, model.weights)
    transformers_loading.load_tokenizer(out)
    return comparison.require_identical(model, open_folder(out))
