"""One more row in the table of families, with Mistral as the example."""

import pytest
import torch
from safetensors.torch import load_file

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.model import architecture
from reprolm.model.families import FAMILIES, Family
from tests.export import models


@pytest.fixture(autouse=True)
def mistral(monkeypatch):
    monkeypatch.setitem(FAMILIES, "mistral", Family(gguf="llama", megatron=True))
    monkeypatch.setitem(models.MODELS, "mistral", ("mistral", {"sliding_window": None}))


def test_a_family_that_computes_as_llama_gives_llamas_gguf_file(tmp_path):
    written = []
    for kind in ("llama", "mistral"):
        models.save(tmp_path / kind, kind, tie_word_embeddings=True, head_dim=8)
        out = models.convert(tmp_path / kind, tmp_path / f"{kind}-gguf", "--to", "gguf")
        written.append((out / "model-f16.gguf").read_bytes())
    assert written[0] == written[1]


def test_it_comes_back_from_megatron_as_its_own_class(tmp_path):
    models.save(source := tmp_path / "source", "mistral")
    there = models.convert(source, tmp_path / "megatron", "--to", "megatron")
    back = models.convert(there, tmp_path / "back", "--to", "hf")
    assert files.read_json(back / "config.json")["model_type"] == "mistral"
    weights = [load_file(folder / "model.safetensors") for folder in (source, back)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["gguf", "megatron"])
def test_a_format_that_its_row_does_not_name_is_refused(name, tmp_path):
    FAMILIES["mistral"] = Family()
    models.save(tmp_path / "source", "mistral")
    with pytest.raises(UserError, match=f"a mistral model cannot be exported as {name}"):
        models.convert(tmp_path / "source", tmp_path / "out", "--to", name)


def test_a_sliding_window_is_neither_trained_nor_exported_as_full_attention(tmp_path):
    models.save(source := tmp_path / "source", "mistral", sliding_window=16)
    with pytest.raises(UserError, match="sets sliding_window"):
        architecture.from_folder(source, [])
    with pytest.raises(UserError, match="sets sliding_window"):
        models.convert(source, tmp_path / "out", "--to", "gguf")
