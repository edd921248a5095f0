"""Reading a tokenizer that someone else published, in the layouts that transformers has used."""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, models

from reprolm.core.errors import UserError
from reprolm.data.rows.vocabulary import optional_json, own_template

_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read(folder: Path) -> tuple[Tokenizer, dict[str, str], str | None]:
    """The tokenizer, its special tokens by role, and its chat template."""
    tokenizer, config = _load(folder), optional_json(folder / "tokenizer_config.json")
    # Left on, these would cut every document short, pad it, or encode it differently each time.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if isinstance(tokenizer.model, models.BPE):
        tokenizer.model.dropout = None
    # transformers adds the tokens that only the config lists, in the order of their ids.
    listed = config.get("added_tokens_decoder") or {}
    for entry in (listed[number] for number in sorted(listed, key=int)):
        if tokenizer.token_to_id(entry["content"]) is None:
            flags = {flag: entry[flag] for flag in _FLAGS if flag in entry}
            tokenizer.add_tokens([AddedToken(entry["content"], **flags)])
    return tokenizer, _special_roles(folder, tokenizer, config), own_template(folder)


def _load(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    remedy = (
        "Save it with `AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)`, and set "
        "tokenizer.init_from to that folder."
    )
    if not path.is_file():
        raise UserError(f"{folder} has no tokenizer.json. {remedy}")
    try:
        return Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # tokenizers raises no narrower class.
        raise UserError(f"{path} is not a tokenizer ({error}). {remedy}") from None


def _special_roles(folder: Path, tokenizer: Tokenizer, config: dict[str, Any]) -> dict[str, str]:
    """Which token begins, ends and pads. Over the years, three files have been used to say so."""
    older = optional_json(folder / "special_tokens_map.json")
    model = optional_json(folder / "config.json")
    roles = {}
    for role in _ROLES:
        token = config.get(role) or older.get(role)
        if isinstance(token, dict):
            token = token.get("content")
        if token is None and role in ("bos_token", "eos_token"):
            number = model.get(f"{role}_id")
            number = number[0] if number and isinstance(number, list) else number
            token = (
                tokenizer.id_to_token(number) if isinstance(number, int) and number >= 0 else None
            )
        if isinstance(token, str) and tokenizer.token_to_id(token) is not None:
            roles[role] = token
    if "eos_token" not in roles:
        raise UserError(
            f"{folder} names no end token that its vocabulary has, and each document needs "
            'one. Set "eos_token" in tokenizer_config.json, in a copy if it is from the Hub.'
        )
    return roles
