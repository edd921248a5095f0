"""Settings of the chat, pairs and prompts stages, which prepare the data of sft, align and rl."""

from typing import Annotated, Literal

from pydantic import Field

from reprolm.core.params import Name, Settings, Share
from reprolm.data.rows.settings import ModelLength
from reprolm.runtime.settings import ExecutorSettings


class ChatSplit(Settings):
    val_share: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """Share of the prompts held out for validation."""
    max_lost_share: Share = 0.05
    """The stage fails when model.length drops or cuts more than this share of a source."""


class Protection(Settings):
    """The keys of `filter` that apply to chat data too."""

    protected: list[Name]
    quote_words: int
    mask: list[Literal["emails", "keys"]]
    licenses: list[str]


class ChatData(Settings):
    model: ModelLength
    filter: Protection
    executor: ExecutorSettings


class ChatParams(ChatData):
    sft: ChatSplit


class PairsParams(ChatData):
    align: ChatSplit


class PromptsParams(ChatData):
    rl: ChatSplit
