"""`reprolm convert SOURCE OUT --to FORMAT`"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from reprolm.core import files, params
from reprolm.core.errors import UserError, say
from reprolm.export.settings import ExportSettings
from reprolm.hub.published import find_model

if TYPE_CHECKING:
    from reprolm.export.stored_model import Model

# Each option, and the key of `export` that it stands for.
_KEYS = {
    "types": "gguf_types",
    "modelfile": "gguf_modelfile",
    "tp": "megatron_tp",
    "pp": "megatron_pp",
    "impl": "megatron_impl",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a Hugging Face folder or id, or a Megatron checkpoint")
    add("out", metavar="OUT", type=Path, help="a new folder")
    add("--to", required=True, choices=("hf", "gguf", "megatron"))
    add("--types", nargs="+", choices=("f16", "q8_0"), help="to gguf (default: both)")
    add(
        "--modelfile",
        action=argparse.BooleanOptionalAction,
        help="to gguf: write Ollama's Modelfile (default: yes)",
    )
    add("--tp", type=int, metavar="N", help="to megatron: tensor-parallel ranks (default: 1)")
    add("--pp", type=int, metavar="N", help="to megatron: pipeline stages (default: 1)")
    add(
        "--impl",
        choices=("local", "transformer_engine"),
        help="to megatron: its --transformer-impl (default: local)",
    )
    add(
        "--tokenizer",
        metavar="DIR",
        type=Path,
        help="from megatron: a Hugging Face folder with the tokenizer (default: SOURCE/tokenizer)",
    )


def run(arguments: argparse.Namespace) -> None:
    settings, out = _settings(arguments), arguments.out.expanduser().resolve()
    if out.exists() and not (out.is_dir() and not any(out.iterdir()) and out != Path.cwd()):
        raise UserError(f"{arguments.out} exists already. Name a new folder.")
    # Here, so that --help and a wrong option do not wait for torch.
    from reprolm.export.writers import WRITERS

    model = _open(arguments.source, arguments.tokenizer)
    try:
        with files.atomic(out) as folder:
            figures = WRITERS[arguments.to](model, folder, settings)
            if out.exists() and any(out.iterdir()):
                raise UserError(
                    f"{arguments.out} has got other files meanwhile. Name a new folder."
                )
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(f"{arguments.out} cannot be written: {error}.") from None
    say(f"Wrote {arguments.out}, and it reloads as {arguments.source}.")
    print(json.dumps(figures))


def _settings(arguments: argparse.Namespace) -> ExportSettings:
    values = {"formats": [arguments.to]}
    for option, key in _KEYS.items():
        if (value := getattr(arguments, option)) is None:
            continue
        if not key.startswith(arguments.to):
            raise UserError(f"--{option} goes only with --to {key.partition('_')[0]}.")
        if type(value) is int and value < 1:
            raise UserError(f"--{option} is {value}, but should be 1 or more.")
        values[key] = value
    return params.validate(ExportSettings, values, "reprolm convert")


def _open(source: str, tokenizer: Path | None) -> "Model":
    from reprolm.export import megatron
    from reprolm.export.stored_model import open_folder

    if not megatron.is_checkpoint(folder := Path(source).expanduser()):
        if tokenizer:
            raise UserError(f"--tokenizer is for a Megatron checkpoint, and {source} is none.")
        return open_folder(find_model(source))
    tokenizer = tokenizer or folder / megatron.TOKENIZER
    if not tokenizer.is_dir():
        raise UserError(f"{tokenizer} is no folder. Name the model's tokenizer with --tokenizer.")
    return megatron.open_checkpoint(folder, tokenizer)
