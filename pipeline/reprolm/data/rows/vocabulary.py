"""What training and evaluation need to know of a tokenizer folder."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer

from reprolm.core import files
from reprolm.core.errors import UserError

TEMPLATE = "chat_template.jinja"
_SYSTEM_START = (
    "{%- if messages[0]['role'] != 'system' %}{%- set messages = [{'role': 'system', 'content': "
)
_SYSTEM_END = "}] + messages %}{%- endif %}{#- sft.system #}"


@dataclass(frozen=True)
class Vocabulary:
    token_bytes: np.ndarray
    """How many bytes of text each id stands for; 0 for a special token."""
    eos: int
    bos: int | None

    def __len__(self) -> int:
        return len(self.token_bytes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        names = special_names(folder)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        ids = tokenizer.get_vocab()
        byte_level = "ByteLevel" in repr(tokenizer.decoder)
        sizes = np.zeros(max(ids.values()) + 1, np.int64)
        for token, index in ids.items():
            sizes[index] = len(token) if byte_level else _sentencepiece_bytes(token)
        for index, added in tokenizer.get_added_tokens_decoder().items():
            sizes[index] = 0 if added.special else len(added.content.encode())
        return cls(sizes, ids[names["eos_token"]], ids.get(names.get("bos_token", "")))


def _sentencepiece_bytes(token: str) -> int:
    return 1 if re.fullmatch("<0x[0-9A-F]{2}>", token) else len(token.replace("▁", " ").encode())


def special_names(folder: Path) -> dict[str, str]:
    """Return the special tokens by role, such as {"eos_token": "</s>"}."""
    config = files.read_json(folder / "tokenizer_config.json")
    return {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }


def copy_tokenizer(source: Path, target: Path, template: bool) -> None:
    for name in ("tokenizer.json", "tokenizer_config.json", *([TEMPLATE] if template else [])):
        shutil.copyfile(source / name, target / name)


def set_system_prompt(folder: Path, text: str | None) -> None:
    """Put a default system prompt into a folder's template, or with None take ours out.

    There it reaches training and every user of the model alike.
    """
    own = (folder / TEMPLATE).read_text("utf-8").rpartition(_SYSTEM_END)[2]
    opening = _SYSTEM_START + json.dumps(text, ensure_ascii=False) + _SYSTEM_END if text else ""
    files.write_text(folder / TEMPLATE, opening + own)


def optional_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, or return an empty one if the file does not exist."""
    value = files.read_json(path) if path.is_file() else {}
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a JSON object. Fetch or save the tokenizer again.")
    return value


def own_template(folder: Path) -> str | None:
    """The chat template that a published tokenizer came with, if any."""
    if (path := folder / TEMPLATE).is_file():
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    template = optional_json(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):  # Several, by name.
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return template or None
