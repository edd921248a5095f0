"""The Hugging Face export, and its check against the trainer."""

import shutil
from pathlib import Path
from typing import Any

import torch

from reprolm.core import files
from reprolm.data.rows.vocabulary import optional_json
from reprolm.export import comparison
from reprolm.export.settings import ExportSettings
from reprolm.export.stored_model import Model, open_folder
from reprolm.hub.published import TOKENIZER_FILES
from reprolm.model import config_file, generation, transformers_loading
from reprolm.model.weights import write_model

_TOKENIZER_CONFIG = "tokenizer_config.json"


def link(model: Model, out: Path, settings: ExportSettings) -> dict[str, float]:
    """Export a phase's model by links if it can be, and check it by loading it as users do."""
    write_settings(model, out)
    if model.original:
        write_model(out, model.config, model.weights)
    for path in () if model.original else sorted(model.place.glob("model*.safetensors*")):
        files.link_or_copy(path, out / path.name)
    reloaded = transformers_loading.load_model(out, torch.device("cpu"))
    with torch.inference_mode():
        figures = comparison.against_trainer(
            model, lambda ids: reloaded(torch.tensor([ids])).logits[0]
        )
    return {"parameters": reloaded.num_parameters(), **figures}


def write(model: Model, out: Path, settings: ExportSettings) -> dict[str, float]:
    """Write a model of any format as a Hugging Face folder, and check that it reloads the same."""
    write_settings(model, out)
    write_model(out, model.config, model.weights)
    return comparison.require_identical(model, open_folder(out))


def write_settings(model: Model, out: Path) -> None:
    """Write all of a Hugging Face folder but the weights, for transformers 4 and 5 alike."""
    files.write_json(out / generation.NAME, model.generation)
    for name in TOKENIZER_FILES:
        if (model.tokenizer_folder / name).is_file():
            shutil.copyfile(model.tokenizer_folder / name, out / name)
    config_file.write(out, model.config)
    files.write_json(out / _TOKENIZER_CONFIG, _tokenizer_config(model))
    transformers_loading.load_tokenizer(out)


def _tokenizer_config(model: Model) -> dict[str, Any]:
    """Name the generic class, as each version rebuilds parts of a model's own in another way."""
    config, tokenizer = optional_json(model.tokenizer_folder / _TOKENIZER_CONFIG), model.tokenizer
    for key in ("auto_map", "add_prefix_space"):
        config.pop(key, None)
    if isinstance(config.get("extra_special_tokens"), list):  # Version 4 fails on a list there.
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", False):
        config["add_prefix_space"] = True  # Version 4 turns it off unless it is repeated here.
    return config | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        **tokenizer.special_tokens_map,  # With those that were defaults of the model's own class.
    }
