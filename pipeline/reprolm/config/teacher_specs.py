"""Resolve's part in distillation: pinning each teacher, and refusing it before any output goes."""

from contextlib import suppress
from pathlib import Path

from tokenizers import Tokenizer

from reprolm.config.pipeline import Params
from reprolm.core import files, paths, phases
from reprolm.core.errors import UserError
from reprolm.hub import published, teachers
from reprolm.hub.pinning import pin
from reprolm.model.families import check_trainable


def named(settings: Params, phase: phases.Phase) -> tuple[str, str | None, str | None]:
    """The key, the teacher's name and its revision, as `pin` takes them."""
    given = getattr(settings, phase.name).teacher or ""
    name, _, revision = (given, "", "") if paths.local(given).is_dir() else given.partition("@")
    return f"{phase.name}.teacher", name or None, revision or None


def pin_teachers(settings: Params) -> None:
    """After the tokenizer is pinned. One that is trained here is checked by the stage."""
    for phase in phases.TAUGHT:
        key, name, revision = named(settings, phase)
        pin(phase.teacher_spec, key, name, revision, teachers.FILES)
        if not (folder := _small_files(phase.teacher_spec)):
            continue
        config = files.read_json(folder / "config.json")
        check_trainable(config, f"{key} ({name})")
        if (context := config.get("max_position_embeddings", 0)) < settings.model.length:
            raise UserError(f"{key}: {name} reads {context:,} tokens. Lower model.length to that.")
        if (ours := _small_files(paths.TOKENIZER_SPEC)) and (ours / "tokenizer.json").exists():
            tokenizer = Tokenizer.from_file(str(ours / "tokenizer.json"))
            own = files.read_json(paths.TOKENIZER_SPEC)["name"]
            teachers.check_vocabulary(phase, folder, tokenizer, own, final=False)


def _small_files(spec: Path) -> Path | None:
    with suppress(UserError):  # A clone that has pulled the student needs no teacher.
        return published.fetch(spec, ["config.json", "tokenizer.json"])
    return None
