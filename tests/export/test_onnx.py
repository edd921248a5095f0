"""INT4 for onnxruntime-genai, as its runtime reads it."""

from pathlib import Path

import numpy as np
import pytest
import torch

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.export import onnx_genai
from reprolm.export.settings import ExportSettings
from reprolm.export.stored_model import open_folder
from tests.export import models

genai = pytest.importorskip("onnxruntime_genai")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama-3", "qwen2", "qwen3"])
def test_the_runtime_gives_the_logits_of_transformers(cwd, kind):
    stock = models.save(cwd / "model", kind, chat=True, intermediate_size=96, head_dim=16)
    for weight in (weight for weight in stock.parameters() if weight.ndim > 1):
        # On INT4's own grid in each block of 32, so that a fault cannot hide in the rounding.
        weight.data = torch.randint_like(weight, -7, 8) / 50
        weight.data[:, ::32] = -8 / 50
    stock.save_pretrained(cwd / "model")
    source, ids = open_folder(cwd / "model"), list(range(3, 203))
    figures = onnx_genai.write(source, Path("out/onnx"), ExportSettings())
    assert 0 < abs(figures["val_loss"] - figures["val_loss_before"]) < 0.02
    config = files.read_json(Path("out/onnx/genai_config.json"))
    assert config["model"]["eos_token_id"] == [2, 0]
    model = genai.Model("out/onnx")
    (generator := genai.Generator(model, genai.GeneratorParams(model))).append_tokens(ids)
    found = torch.from_numpy(np.array(generator.get_output("logits")))
    expected = stock(torch.tensor([ids])).logits
    assert (found - expected).norm() / expected.norm() < 0.05  # Activations are in 8 bits.


def test_experts_are_refused(cwd):
    models.save(cwd / "model", "experts")
    with pytest.raises(UserError, match="cannot be exported as onnx"):
        open_folder(cwd / "model").shape.check(ExportSettings(formats=["onnx"]), "model")
