"""What resolve does for the export: pinning what it carries over, and refusing what it cannot."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reprolm.config.pipeline import Params
from reprolm.core import files, paths, phases
from reprolm.core.errors import UserError, warn
from reprolm.data.rows.vocabulary import optional_json
from reprolm.export.shape import Shape
from reprolm.hub import published
from reprolm.model import context, generation


def pin_generation() -> None:
    """Pin what the export carries over from `model.init_from`, such as its stop ids."""
    start = files.read_json(paths.MODEL_SPEC)
    if start["name"] is None:
        files.remove(generation.SPEC)
        return
    previous = optional_json(generation.SPEC)
    spec: dict[str, Any] = {"start": published.digest(start), "settings": None}
    known = previous.get("start") == spec["start"]
    if known and "stored" in previous and "commit" in start:
        return  # A commit's files never change.
    if folder := _fetch(paths.MODEL_SPEC, ["config.json", generation.NAME]):
        spec |= {"lineage": generation.lineage(folder), "settings": generation.stated(folder)}
        config = files.read_json(folder / "config.json")
        dtype = config.get("dtype") or config.get("torch_dtype")
        sizes = {"vocab_size": "vocab_size", "length": "max_position_embeddings"}
        spec["stored"] = {"dtype": dtype} | {key: config.get(name) for key, name in sizes.items()}
    elif known:
        return
    if spec != previous:
        files.write_json(generation.SPEC, spec)


def check_exportable(settings: Params) -> None:
    """Reads the specs that resolve has pinned. `Params` itself checks a model made from scratch."""
    formats = set(settings.export.formats) - {"hf", "adapter"}
    if "onnx" in formats and not all(map(find_spec, ("onnx", "onnx_ir", "onnxruntime_genai"))):
        raise UserError("export.formats lists onnx, which needs `pip install -e '.[onnx]'`.")
    if formats and (folder := _fetch(paths.MODEL_SPEC, ["config.json"])):
        name = f"model.init_from ({settings.model.init_from})"
        config = files.read_json(folder / "config.json")
        shape = Shape.read(folder / "config.json")
        if rope := context.extended(config, settings.model, name):
            shape = Shape.of(config | {"rope_parameters": rope, "rope_scaling": None}, name)
        shape.check(settings.export, name)
    if "gguf" in formats and (folder := _fetch(paths.TOKENIZER_SPEC, published.TOKENIZER_FILES)):
        _check_gguf_tokenizer(settings, folder)


def _check_gguf_tokenizer(settings: Params, folder: Path) -> None:
    # Here, as resolve runs on every `dvc repro` and these are slow to import.
    from reprolm.data.chat.template import Template
    from reprolm.data.tokenize import published_tokenizer
    from reprolm.export import gguf_tokenizer, ollama

    name = settings.tokenizer.init_from or settings.model.init_from
    tokenizer, roles, template = published_tokenizer.read(folder)
    tuned = any(getattr(settings, phase.name).sources for phase in phases.FINE_TUNING)
    if not (tuned or settings.pretrain.steps == 0):
        template = None  # A model that was only pretrained is exported without it.
    gguf_tokenizer.splitting(tokenizer, name, template or "")
    stops = (optional_json(generation.SPEC).get("settings") or {}).get("eos_token_id", [])
    end = tokenizer.get_vocab()[roles["eos_token"]]
    gguf_tokenizer.stop_fields(end, stops, settings.model.init_from)
    if template and settings.export.gguf_modelfile:
        ollama.turns(Template(template, roles, name))


def _fetch(spec: Path, patterns: list[str]) -> Path | None:
    try:
        return published.fetch(spec, patterns)
    except UserError as error:
        # A clone that has pulled the trained model needs neither the folder nor the Hub.
        warn(f"{error} So whether it can be exported is not checked until the export stage.")
        return None
