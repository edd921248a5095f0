"""`reprolm chat [MODEL]`"""

import argparse
import contextlib
import os
import re
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprolm.cli.terminal import harmless
from reprolm.core import paths
from reprolm.core.errors import UserError, say
from reprolm.core.phases import PHASES
from reprolm.hub.published import find_model
from reprolm.model import generation

if TYPE_CHECKING:
    from reprolm.cli.chat_session import Chat, Completion, Writer

_SAMPLING = generation.SAMPLING | {"temperature": 0.7}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a folder or Hub id (default: the workspace's)")
    add("--prompt", metavar="TEXT", help="print one reply and exit; - reads standard input")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--system", metavar="TEXT", help="a system turn to begin with")
    mode("--plain", action="store_true", help="continue the text, even if there is a chat template")
    for key, low, high, meaning in (
        ("temperature", 0, 100, "0 takes the likeliest token"),
        ("top_k", 0, 2**31, "sample from this many tokens; 0 for all"),
        ("top_p", 0, 1, "sample from the tokens that hold this much probability"),
        ("min_p", 0, 1, "sample from the tokens that are this likely, next to the likeliest"),
        ("repetition_penalty", 0.01, 100, "above 1, tokens already seen are less likely"),
    ):
        add(
            "--" + key.replace("_", "-"),
            type=within(type(_SAMPLING[key]), low, high),
            metavar="N",
            help=f"{meaning} (default: the model's, or {_SAMPLING[key]})",
        )
    longest = "the longest reply (default: 512)"
    add("--max-tokens", type=within(int, 1, 2**31), default=512, metavar="N", help=longest)
    add("--seed", type=within(int, 0, 2**63), metavar="N", help="repeat the same samples")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")


def within(kind: type, low: float, high: float) -> Callable[[str], Any]:
    """Return an argparse type for numbers from `low` to `high`."""

    def number(text: str) -> Any:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return value

    number.__name__ = kind.__name__  # argparse names it when the text is no number.
    return number


def run(arguments: argparse.Namespace) -> None:
    folder = find_model(arguments.model) if arguments.model else _of_workspace()
    writer, session = _open(folder, arguments)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.stdin.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    try:
        if arguments.prompt == "-":
            _answer(sys.stdin.read().removesuffix("\n"), writer, session)
        elif arguments.prompt is not None:
            _answer(arguments.prompt, writer, session)
        elif sys.stdin.isatty():
            say(f"{arguments.model or os.path.relpath(folder)} {session.greeting}")
            _converse(writer, session)
        else:
            for line in sys.stdin:
                _obey(line.rstrip("\r\n"), writer, session)
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _of_workspace() -> Path:
    root = next(
        (f for f in (Path.cwd(), *Path.cwd().parents) if (f / paths.PIPELINE).exists()), None
    )
    if root is None:
        raise UserError(f"{Path.cwd()} is in no workspace. Name a model: a folder or a Hub id.")
    phases = [root / phase.model for phase in reversed(PHASES.values())]
    trained = [folder for folder in phases if (folder / "config.json").exists()]
    export = root / paths.EXPORT / "hf"
    # An export from an earlier run must not hide a base model that was trained since.
    if (export / "config.json").exists() and trained != phases[-1:]:
        return export
    if not trained:
        raise UserError(f"{root} has no model yet. Run `dvc repro` or `dvc pull`, or name one.")
    return trained[0]


def _open(folder: Path, arguments: argparse.Namespace) -> "tuple[Writer, Chat | Completion]":
    # Here, so that --help and a wrong name do not wait for torch.
    import torch
    from safetensors import SafetensorError

    from reprolm.cli.chat_session import Chat, Completion, Writer
    from reprolm.model import transformers_loading
    from reprolm.model.precision import choose_dtype
    from reprolm.model.sampling import Sampling
    from reprolm.runtime import hardware

    name, device = arguments.model or folder, hardware.pick_device(arguments.device)
    if not (folder / "tokenizer.json").exists():
        raise UserError(f"{name} has no tokenizer.json. Save the model's tokenizer beside it.")
    stated = generation.read(folder)
    dtype = torch.float32 if device.type == "cpu" else choose_dtype("auto", device)
    try:
        tokenizer, model = (
            transformers_loading.load_tokenizer(folder),
            transformers_loading.load_model(folder, device, dtype),
        )
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name} cannot be loaded as a language model: {cause}") from None
    options: dict[str, Any] = {**_SAMPLING, **generation.sampling(stated)}
    options |= {key: own for key in _SAMPLING if (own := getattr(arguments, key)) is not None}
    seed = secrets.randbits(63) if arguments.seed is None else arguments.seed
    writer = Writer(model, tokenizer, Sampling(**options), arguments.max_tokens, seed)
    writer.stops.update(stated.get("eos_token_id", []))
    if tokenizer.chat_template and not arguments.plain:
        return writer, Chat(writer, tokenizer, arguments.system)
    if arguments.system:
        raise UserError(f"{name} has no chat template, so it takes no --system.")
    return writer, Completion(writer, tokenizer)


def _converse(writer: "Writer", session: "Chat | Completion") -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives `input` line editing and history)
    while True:
        try:
            _obey(input("\n> "), writer, session)
        except KeyboardInterrupt:
            print()
        except UserError as error:
            say(f"error: {error}")
        except EOFError:
            print()
            return


def _obey(line: str, writer: "Writer", session: "Chat | Completion") -> None:
    if line.strip() == "/reset":
        session.reset()
    elif line.strip():
        _answer(line, writer, session)


def _answer(text: str, writer: "Writer", session: "Chat | Completion") -> None:
    if re.search("[\ud800-\udfff]", text):
        raise UserError("the prompt is not UTF-8 text.")
    for piece in session.reply(text):
        print(harmless(piece), end="", flush=True)
    print(flush=True)
    if session.forgotten:
        say(f"(earlier turns were dropped, to fit the model's {writer.context:,} tokens)")
    if not writer.finished:
        say(f"(cut off: --max-tokens is {writer.max_tokens:,}, and the context {writer.context:,})")
