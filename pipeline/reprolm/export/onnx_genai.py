"""INT4 for onnxruntime-genai, by its own builder, and read back by its own runtime."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from reprolm.core import files, paths, phases
from reprolm.core.errors import UserError, say
from reprolm.data.rows.chat_rows import open_chats
from reprolm.data.rows.layout import INPUTS, POSITIONS, spread
from reprolm.data.rows.token_rows import open_split
from reprolm.export import comparison, huggingface
from reprolm.export.settings import ExportSettings
from reprolm.export.stored_model import Model

_TOKENS, _LONGEST = 4096, 512
# In nats. Rounding costs the smallest published models about half of it.
_MOST_LOSS = 1.0
_TEXT = "In 1862, THEY'RE paid $10,000.\n\n\tdef f(x):  return x 你好。"


def write(model: Model, out: Path, settings: ExportSettings) -> dict[str, float]:
    import onnxruntime_genai as genai

    out.mkdir(parents=True)
    with TemporaryDirectory(dir=out.parent, prefix=".onnx-") as work:
        source = Path(work, "hf")
        huggingface.link(model, source, settings)
        command: list[Any] = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        command += ["-i", source, "-o", out, "-c", Path(work, "cache"), "-p", "int4", "-e", "cpu"]
        command += ["--extra_options", "hf_token=false", "hf_remote=false"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            cause = ["", *done.stderr.strip().splitlines()][-1]
            raise UserError(f"onnxruntime-genai cannot build {model.place} ({cause}).")
    config = files.read_json(out / "genai_config.json")
    config["model"]["eos_token_id"] = model.stops
    files.write_json(out / "genai_config.json", config)

    built = genai.Model(str(out))
    if list(genai.Tokenizer(built).encode(_TEXT)) != model.tokenizer.encode(
        _TEXT, add_special_tokens=False
    ):
        raise UserError("onnxruntime-genai splits text otherwise than the model's tokenizer.")

    def logits(ids: list[int]) -> torch.Tensor:
        options = genai.GeneratorParams(built)
        options.set_search_options(max_length=len(ids) + 1)
        (generator := genai.Generator(built, options)).append_tokens(ids)
        return torch.from_numpy(np.array(generator.get_output("logits"))[0])

    texts = _held_out(model)
    before, after = (_loss(each, texts) for each in (model.logits, logits))
    if not after <= before + _MOST_LOSS:
        raise UserError(
            f"in INT4 the held-out loss of {model.place} goes from {before:.3f} to {after:.3f}, so "
            "it is no longer that model. Leave onnx out of export.formats."
        )
    say(f"export: in INT4 the held-out loss goes from {before:.4f} to {after:.4f}")
    return {"val_loss": after, "val_loss_before": before}


def _held_out(model: Model) -> list[list[int]]:
    """Of the corpus; without one, the first chat of some rows; or else a fixed sentence."""
    length, sources = min(model.shape.length, _LONGEST), []
    if (paths.TOKENS / files.MANIFEST).exists():
        chats = (open_chats(phase.name, "val") for phase in phases.FINE_TUNING)
        found: list[Any] = [open_split("val", length), *chats]
        sources = [*next((own for own in found if own), {}).values()]
    rows = (own.row(n) for own in sources for n in spread(own, _TOKENS // len(sources) + 1))
    firsts = (row[INPUTS, row[POSITIONS] == np.arange(row.shape[1])] for row in rows)
    return [ids[:length].tolist() for ids in firsts] or [comparison.probe_ids(model)]


def _loss(logits: Callable[[list[int]], torch.Tensor], texts: list[list[int]]) -> float:
    nats = (
        cross_entropy(logits(ids[:-1]).float(), torch.tensor(ids[1:]), reduction="sum")
        for ids in texts
    )
    return float(sum(nats)) / sum(len(ids) - 1 for ids in texts)
