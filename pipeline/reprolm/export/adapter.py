"""LoRA's adapters as a PEFT folder. Those of phases in a row become one, of a higher rank."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from reprolm.core import files, paths, phases
from reprolm.core.errors import UserError
from reprolm.data.rows.vocabulary import optional_json
from reprolm.export import comparison, huggingface
from reprolm.export.settings import ExportSettings
from reprolm.export.stored_model import Model, open_folder
from reprolm.model import config_file, generation, transformers_loading
from reprolm.model.lora import DOWN, UP
from reprolm.model.network import EMBEDDING, HEAD

BASE = "base"
_PREFIX = "base_model.model."
# Of the logits' spread. Merging changes only the order of fp32 sums.
_TOLERANCE = 1e-3


def write(model: Model, out: Path, settings: ExportSettings) -> dict[str, float]:
    """Write the adapter with the tokenizer, and check that peft gives the merged model's logits."""
    *_, start = folders = _adapted(model.place)
    base, (tensors, rank, alpha) = open_folder(start), _joined(folders[-2::-1])
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "lora_alpha": alpha}
    config["target_modules"] = sorted({name.split(".")[-3] for name in tensors})
    head = EMBEDDING if model.shape.tied else HEAD
    if any(not model.weights(n).equal(base.weights(n).float()) for n in (EMBEDDING, head)):
        # Both are stored, even if they are tied, as peft's versions differ on how to tie them.
        config["modules_to_save"] = ["embed_tokens", "lm_head"]
        tensors |= {EMBEDDING: model.weights(EMBEDDING), HEAD: model.weights(head).clone()}

    huggingface.write_settings(model, out)
    (out / config_file.NAME).unlink()  # transformers would take the folder for a whole model.
    if not (published := _published(base)):
        (out / BASE).mkdir()
        shutil.copyfile(start / config_file.NAME, out / BASE / config_file.NAME)
        for path in start.glob("model*.safetensors*"):
            files.link_or_copy(path, out / BASE / path.name)
    files.write_json(out / "adapter_config.json", config | published)
    named = {_PREFIX + name: tensor for name, tensor in tensors.items()}
    save_file(named, out / "adapter_model.safetensors", {"format": "pt"})
    return {"rank": rank, "logit_difference": _check(model, start, out)}


def _adapted(last: Path) -> list[Path]:
    """The phases that end the run and used LoRA, last first, and then the model below them."""
    folders = [phase.model for phase in reversed(phases.trained())]
    if not (last / paths.LORA).exists():
        raise UserError(
            f"{last} has no unmerged adapter, as an earlier release wrote it. Run `dvc repro -f -s "
            f"{last.name}`, which trains nothing while the run's checkpoint is there."
        )
    return folders[: [(folder / paths.LORA).exists() for folder in folders].index(False) + 1]


def _joined(folders: list[Path]) -> tuple[dict[str, Tensor], int, float]:
    """Their adapters side by side, under peft's names, with the rank and alpha of the whole."""
    parts = [load_file(folder / paths.LORA) for folder in folders]
    ranks = [len(next(part[name] for name in part if name.endswith(DOWN))) for part in parts]
    scales = [_alpha(folder) / rank for folder, rank in zip(folders, ranks, strict=True)]
    tensors = {}
    for stem in {name.removesuffix(DOWN) for part in parts for name in part if name.endswith(DOWN)}:
        like = next(part for part in parts if stem + DOWN in part)
        rows, columns = len(like[stem + UP]), like[stem + DOWN].shape[1]
        downs, ups = [], []
        for part, rank, scale in zip(parts, ranks, scales, strict=True):
            downs.append(part.get(stem + DOWN, torch.zeros(rank, columns)))
            ups.append(part.get(stem + UP, torch.zeros(rows, rank)) * (scale / scales[0]))
        tensors[f"{stem}.lora_A.weight"] = torch.cat(downs)
        tensors[f"{stem}.lora_B.weight"] = torch.cat(ups, 1)
    return tensors, sum(ranks), scales[0] * sum(ranks)


def _alpha(folder: Path) -> float:
    with safe_open(folder / paths.LORA, "pt") as file:
        return float(file.metadata()["alpha"])


def _published(base: Model) -> dict[str, Any]:
    """The keys that name the base on the Hub, if it is there as it is here."""
    spec, stored = optional_json(paths.MODEL_SPEC), optional_json(generation.SPEC).get("stored")
    own = {"vocab_size": base.shape.vocab_size, "length": base.shape.length}
    untouched = stored and own.items() <= stored.items() and not (base.place / paths.PROBE).exists()
    if "commit" in spec and untouched:
        return {"base_model_name_or_path": spec["name"], "revision": spec["commit"]}
    return {}


def _check(model: Model, start: Path, out: Path) -> float:
    from peft import PeftModel

    ids, base = (
        comparison.probe_ids(model),
        transformers_loading.load_model(start, torch.device("cpu")),
    )
    with torch.inference_mode(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")
        theirs = PeftModel.from_pretrained(base, out)(torch.tensor([ids])).logits[0]
    ours = model.logits(ids)
    if not (gap := float((ours - theirs).abs().max())) <= _TOLERANCE * float(ours.std()):
        raise UserError(f"in peft, the adapter's logits are {gap:.2g} off those of {model.place}.")
    return gap
