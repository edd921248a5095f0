"""Whether a published model can teach one with our tokenizer."""

from pathlib import Path

from tokenizers import Tokenizer

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.core.phases import Phase
from reprolm.hub.published import MODEL_FILES

FILES = [*MODEL_FILES, "tokenizer.json"]


def check_vocabulary(
    phase: Phase, folder: Path, ours: Tokenizer, name: str | None, final: bool = True
) -> int:
    """Returns how many tokens the teacher has. `name` is that of our tokenizer, if published.

    Ours may have more for chats, which no pretraining text holds. Until it is `final`, it may
    also lack those.
    """
    teacher = files.read_json(phase.teacher_spec)["name"]
    if not (folder / "tokenizer.json").exists():
        raise UserError(f"{phase.name}.teacher: {teacher} has no tokenizer.json.")
    stored = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs, own = stored.get_vocab(), ours.get_vocab()
    spare = (set() if phase.chat else _added(ours)) | (set() if final else _added(stored))
    odd = {token for token, _ in theirs.items() ^ own.items()}
    if odd - spare or odd & own.keys() & theirs.keys() or (final and theirs.keys() - own.keys()):
        raise UserError(
            f"{phase.name}.teacher, {teacher}, has another vocabulary ({len(theirs):,} tokens) "
            f"than {name or 'the tokenizer that is trained here'} ({len(own):,}). Choose a teacher "
            f"of the same family, or from scratch set tokenizer.init_from={teacher}."
        )
    return max(theirs.values()) + 1


def _added(tokenizer: Tokenizer) -> set[str]:
    return {token.content for token in tokenizer.get_added_tokens_decoder().values()}
