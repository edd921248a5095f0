"""A conversation in the form that chat templates take, and the order that its turns must have."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

Message = dict[str, Any]

_MAY_FOLLOW = {
    None: ("system", "user"),
    "system": ("user",),
    "user": ("assistant",),
    "assistant": ("user",),
    "call": ("tool", "user"),
    "tool": ("tool", "assistant", "user"),
}


class Broken(Exception):
    """Raised for a record that cannot be trained on. `reason` is its key in the metrics."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Conversation:
    """Messages and tool definitions, as transformers' `apply_chat_template` takes them."""

    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)

    def replies(self) -> list[int]:
        """Return the indices of the replies to learn. OpenAI's `weight: 0` excludes a reply."""
        return [
            place
            for place, message in enumerate(self.messages)
            if message["role"] == "assistant" and message.get("weight") != 0
        ]

    def first(self, count: int) -> Self:
        return replace(self, messages=self.messages[:count])

    def edited(self, edit: Callable[[str], str]) -> Self:
        """Return a copy with `edit` applied to every string, at any depth."""
        return replace(self, messages=_edited(self.messages, edit), tools=_edited(self.tools, edit))

    def said_by(self, *roles: str) -> list[str]:
        return [message["content"] for message in self.messages if message["role"] in roles]

    def texts(self) -> Iterator[str]:
        """Yield every text in it: the turns, the reasoning and the tool calls."""
        for message in self.messages:
            yield from (message.get("reasoning_content", ""), message["content"])
            yield from (str(call["function"]) for call in message.get("tool_calls", []))


def checked(conversation: Conversation) -> Conversation:
    """Drop what follows the last reply. Raises `Broken` for an empty or misplaced turn."""
    if not (replies := conversation.replies()):
        raise Broken("no_reply", "it has no assistant turn to learn")
    conversation = conversation.first(replies[-1] + 1)
    for number, (before, turn) in enumerate(pairwise([{"role": None}, *conversation.messages]), 1):
        role = turn["role"]
        if role not in _MAY_FOLLOW["call" if "tool_calls" in before else before["role"]]:
            where = f"follows one of {before['role']}" if before["role"] else "opens it"
            raise Broken("turn_order", f"turn {number}, of {role}, {where}")
        if not (turn["content"].strip() or "tool_calls" in turn or role == "tool"):
            raise Broken("empty_turn", f"turn {number}, of {role}, is empty")
    return conversation


def _edited(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, dict):
        return {edit(key): _edited(item, edit) for key, item in value.items()}
    return [_edited(item, edit) for item in value] if isinstance(value, list) else value
