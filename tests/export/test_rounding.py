"""An export is in bf16 where the model came or trained so, unless that would undo its training."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from reprolm.core import files, paths
from reprolm.export import writers
from reprolm.export.settings import ExportSettings
from reprolm.model import generation
from tests.export.models import save


@pytest.mark.parametrize(
    ("came", "exact", "moved", "wanted", "expected"),
    [
        ("float32", True, 1e-2, "auto", torch.float32),
        ("float32", False, 1e-2, "auto", torch.bfloat16),
        ("bfloat16", True, 1e-2, "auto", torch.bfloat16),
        ("bfloat16", True, 1e-5, "auto", torch.float32),
        ("bfloat16", True, 1e-5, "bf16", torch.bfloat16),
        ("bfloat16", False, 1e-2, "fp32", torch.float32),
    ],
)
def test_the_number_format(came, exact, moved, wanted, expected, cwd):
    before, after, ids = Path("before"), Path("after"), torch.arange(5, 69)
    save(after)
    model = save(before).bfloat16().float()
    model.save_pretrained(before)
    with torch.no_grad():
        for weight in model.parameters():
            weight += moved * torch.randn_like(weight)
        model.save_pretrained(after)
        loss = cross_entropy(model.from_pretrained(after)(ids[None]).logits[0, :-1], ids[1:]).item()
    files.write_json(after / paths.PROBE, {"ids": ids.tolist(), "loss": loss, "exact": exact})
    files.write_json(generation.SPEC, {"settings": {}, "stored": {"dtype": came}})

    settings = ExportSettings(formats=["hf", "megatron"], precision=wanted)
    writers.export_all(after, after, Path("out"), settings, before)
    stored = load_file("out/hf/model.safetensors")
    assert all(own.equal(model.state_dict()[name].to(expected)) for name, own in stored.items())
    assert {own.dtype for own in stored.values()} == {expected}
    assert f"torch.{files.read_json(Path('out/hf/config.json'))['dtype']}" == str(expected)
