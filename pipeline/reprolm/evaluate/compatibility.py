"""Whether a folder is a model that we can score, and whether a draft fits a target."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from reprolm.core import files
from reprolm.core.errors import UserError

# A target may have this share of tokens more than its draft, as CodeLlama has 16 more than LLaMA.
_MORE_TOKENS = 0.1


def check_model(label: str, folder: Path, names: Collection[str] = ()) -> None:
    """Refuse a folder that is not a causal language model in safetensors, with a tokenizer.

    `names` lists the model's files, for a folder that does not hold the weights yet.
    """
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL

    names = names or [path.name for path in folder.iterdir()]
    if "config.json" not in names:
        raise UserError(f"{label} has no config.json, so it is no Hugging Face model.")
    config = files.read_json(folder / "config.json")
    known, saved = CAUSAL.get(config.get("model_type")), config.get("architectures") or []
    # transformers would load BERT too, which sees the answer that it is to predict.
    if not known or not all(name == known or name.endswith("ForCausalLM") for name in saved):
        raise UserError(
            f"{label} is a {saved[0] if saved else config.get('model_type')}, which is no causal "
            "language model that transformers has a class for. Name another."
        )
    remedy = "Load it with transformers, save it with `save_pretrained`, and name that folder."
    if not {"model.safetensors", "model.safetensors.index.json"}.intersection(names):
        raise UserError(f"{label} has no model.safetensors, and we load no pickles. {remedy}")
    if "model.safetensors" not in names:
        shards = files.read_json(folder / "model.safetensors.index.json")["weight_map"].values()
        if missing := set(shards).difference(names):
            raise UserError(f"{label} lacks {min(missing)}. Fetch or copy it again.")
    if not {"tokenizer.json", "tokenizer.model", "vocab.json"}.intersection(names):
        raise UserError(f"{label} has no tokenizer.json. Save its tokenizer beside it.")
    _check_weights(label, folder, config.get("quantization_config"))


def _check_weights(label: str, folder: Path, quantization: dict[str, Any] | None) -> None:
    from safetensors import SafetensorError, safe_open

    try:
        for path in folder.glob("model*.safetensors"):
            with safe_open(path, "numpy"):
                pass
        if quantization:
            from transformers.quantizers import AutoHfQuantizer

            quantizer = AutoHfQuantizer.from_config(quantization, pre_quantized=True)
            with suppress(RuntimeError):  # It wants a GPU, which a login node need not have.
                quantizer.validate_environment(device_map=None, weights_only=True)
    except (SafetensorError, ImportError, ValueError) as error:
        raise UserError(f"{label} cannot be loaded: {error}") from None


def shared_ids(draft: Any, target: Any, draft_name: str, target_name: str) -> list[int]:
    """The ids that mean the same to both tokenizers. Only added tokens may differ."""
    ours, theirs, added = draft.get_vocab(), target.get_vocab(), draft.get_added_vocab()
    shared = sorted(index for token, index in ours.items() if theirs.get(token) == index)
    odd = [token for token in ours if theirs.get(token) != ours[token] and token not in added]
    if odd:
        token = min(odd, key=ours.__getitem__)
        there = f"is {theirs[token]}" if token in theirs else "is missing"
        fault = f"{len(odd):,} tokens differ: {token!r} is {ours[token]} in the draft, and {there}"
    elif len(theirs) > len(shared) * (1 + _MORE_TOKENS):
        fault = f"they share {len(shared):,} tokens, and there are {len(theirs):,}"
    else:
        return shared
    raise UserError(
        f"the tokenizer of {draft_name} does not fit that of {target_name}: {fault} in the target. "
        "Train the draft with the target's tokenizer (tokenizer.init_from)."
    )
