"""Settings of the tokenizer stage."""

from typing import Annotated

from pydantic import Field

from reprolm.core.params import Positive, Settings


class TokenizerTraining(Settings):
    vocab_size: Positive = Field(default=6144, ge=259)  # Every byte, and three special tokens.
    """Size of a tokenizer that is trained here, special tokens included."""
    sample_bytes: Positive = 100_000_000
    """It is trained on at most this much text, drawn across all sources."""


class TokenizerSettings(TokenizerTraining):
    init_from: str | None = None
    """A published tokenizer; null takes that of model.init_from, or else trains one."""
    revision: str | None = None
    """A branch, tag or commit of tokenizer.init_from."""


class SystemPrompt(Settings):
    system: Annotated[str, Field(min_length=1)] | None = None
    """The system prompt of chats that have none, in training and after; null is the template's."""


class TokenizerParams(Settings):
    tokenizer: TokenizerTraining
    sft: SystemPrompt
