"""Refusing, before any training, a published model or tokenizer that cannot be exported."""

from pathlib import Path

from reprolm.config.pipeline import Params
from reprolm.core import paths
from reprolm.core.errors import UserError, warn
from reprolm.export.shape import Shape
from reprolm.hub import published


def check_exportable(settings: Params) -> None:
    """Reads the specs that resolve has pinned. `Params` itself checks a model made from scratch."""
    formats = set(settings.export.formats) - {"hf"}
    if formats and (folder := _fetch(paths.MODEL_SPEC, ["config.json"])):
        name = f"model.init_from ({settings.model.init_from})"
        Shape.read(folder / "config.json").check(settings.export, name)
    if "gguf" in formats and (folder := _fetch(paths.TOKENIZER_SPEC, published.TOKENIZER_FILES)):
        from reprolm.data.tokenize import published_tokenizer
        from reprolm.export.gguf_tokenizer import splitting

        splitting(
            published_tokenizer.read(folder)[0],
            settings.tokenizer.init_from or settings.model.init_from,
        )


def _fetch(spec: Path, patterns: list[str]) -> Path | None:
    try:
        return published.fetch(spec, patterns)
    except UserError as error:
        # A clone that has pulled the trained model needs neither the folder nor the Hub.
        warn(f"{error} So whether it can be exported is not checked until the export stage.")
        return None
