"""Recognising the column layouts of chat and preference datasets."""

import re
from typing import Any

from reprolm.data.chat.conversation import Broken, Conversation, Message, checked
from reprolm.data.chat.turns import (
    are_turns,
    fields,
    first_of,
    to_messages,
    to_text,
    to_tools,
    unpacked,
)

Record = dict[str, Any]

_TURNS = ("messages", "conversations", "conversation")
_PROMPTS = ("instruction", "prompt", "question", "query", "problem", "input")
_REPLIES = ("output", "completion", "response", "solution", "answer")
_PREFERENCES = (
    ("chosen", "rejected"),
    ("preferred_output", "non_preferred_output"),
    ("chosen_response", "rejected_response"),
    ("response_chosen", "response_rejected"),
)
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def to_conversation(record: Record) -> Conversation:
    """Parse a record of any known layout. A preference pair gives its chosen side."""
    columns, record = fields(dict.fromkeys(record, "")), fields(record)
    if sides := _sides(record):
        return _side(record, sides[0])
    if any(str(record.get(name)).lower() == "false" for name in ("label", "kto_tag")):
        raise Broken("marked_bad", "its label says that the reply is a bad one")
    if turns := first_of(record, *_TURNS):
        # Beside turns, `answer` and `solution` are often a key to mark them by.
        messages, reply = to_messages(turns), first_of(record, "output", "completion", "response")
        if reply is not None and messages and messages[-1]["role"] == "user":
            messages += _turns("assistant", reply)
        return _whole(record, messages)
    if columns.keys() & _PROMPTS and columns.keys() & _REPLIES:
        return _whole(record, _prompt(record) + _turns("assistant", first_of(record, *_REPLIES)))
    if columns.keys() & _TURNS:
        raise Broken("no_reply", "it has no turns")
    raise _no_layout("conversation", columns)


def to_pair(record: Record) -> tuple[Conversation, Conversation]:
    """Parse a record as (chosen, rejected), which may differ only in their last message."""
    record = fields(record)
    if not (sides := _sides(record)):
        raise _no_layout("preference pair", record)
    chosen, rejected = (_side(record, side) for side in sides)
    if chosen.messages[:-1] != rejected.messages[:-1]:
        raise Broken("different_prompts", "the two sides differ before their last reply")
    return chosen, rejected


def _sides(record: Record) -> list[Any]:
    """Return the raw chosen and rejected values, or an empty list if the record is no pair."""
    for names in _PREFERENCES:
        if any(record.get(name) for name in names):
            return [record.get(name) for name in names]
    output = record.get("output")  # LLaMA-Factory's older layout.
    both = isinstance(output, list) and [type(side) for side in output] == [str, str]
    return list(record["output"]) if both else []


def _side(record: Record, side: Any) -> Conversation:
    if isinstance(record.get("input"), dict):  # OpenAI's layout.
        record = fields(record["input"])
    turns = first_of(record, *_TURNS)
    if isinstance(side, str) and not turns and not first_of(record, *_PROMPTS):
        return _whole(record, _transcript(side))
    messages = _turns("assistant", side)
    # A side may be the whole conversation, whatever else the record holds.
    if not messages or messages[0]["role"] == "assistant":
        messages = (to_messages(turns) if turns else _prompt(record)) + messages
    return _whole(record, messages)


def _prompt(record: Record) -> list[Message]:
    """Return the messages before the reply, for layouts with instruction or question columns."""
    name = next((name for name in _PROMPTS if record.get(name, "") != ""), "")
    asked = record.get(name)
    if are_turns(unpacked(asked)):
        return to_messages(asked)
    if isinstance(asked, str) and re.match(r"\s*Human: .*\n\nAssistant: ?\Z", asked, re.DOTALL):
        return _transcript(asked)[:-1]
    extra = [record.get(column) for column in ("input", "context") if column != name]
    text = "\n\n".join(piece for piece in map(to_text, [asked, *extra]) if piece.strip())
    # Not `query`, which beside an instruction may be the answer, in SQL.
    question = first_of(record, "question", "problem")
    if name in ("instruction", "prompt") and _lacks(text, question):
        text = f"{text}\n\n{question}"
    if any(_lacks(text, choice) for choice in _choices(record)):
        raise Broken("no_layout", "its choices are a column apart; write them into the question")
    return [*_history(unpacked(record.get("history")) or []), {"role": "user", "content": text}]


def _lacks(text: str, piece: Any) -> bool:
    return isinstance(piece, str) and "".join(piece.split()) not in "".join(text.split())


def _choices(record: Record) -> list[Any]:
    """Return the choices, from a list, {"A": ..., "B": ...} or {"label": [...], "text": [...]}."""
    choices = unpacked(first_of(record, "choices", "options"))
    if isinstance(choices, dict):
        choices = choices.get("text") or [choices[key] for key in choices if len(str(key)) == 1]
    if not isinstance(choices, list):
        return []
    return [choice.get("text") if isinstance(choice, dict) else str(choice) for choice in choices]


def _history(history: Any) -> list[Message]:
    if are_turns(history):
        return to_messages(history)
    if not isinstance(history, list) or any(type(p) is not list or len(p) != 2 for p in history):
        raise Broken("no_layout", "history is not a list of [question, answer]")
    return [m for asked, said in history for m in _turns("user", asked) + _turns("assistant", said)]


def _turns(role: str, value: Any) -> list[Message]:
    if are_turns(unpacked(value)):
        return to_messages(value)
    return [{"role": role, "content": to_text(value)}]


def _transcript(text: str) -> list[Message]:
    """Parse a "Human: ... Assistant: ..." transcript, as in Anthropic's hh-rlhf."""
    lead, *pieces = _SPEAKER.split(text)
    if lead or not pieces:
        raise Broken("no_layout", "the pair has no prompt, and is no Human:/Assistant: transcript")
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return to_messages([{"role": speaker, "content": said} for speaker, said in turns])


def _whole(record: Record, messages: list[Message]) -> Conversation:
    """Add the record's system prompt and tools to `messages`, and check the result."""
    system = to_text(first_of(record, "system", "system_prompt"))
    if system.strip() and messages and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": system}, *messages]
    return checked(Conversation(messages, to_tools(first_of(record, "tools", "functions"))))


def _no_layout(kind: str, record: Record) -> Broken:
    columns = ", ".join(name[:40] for name in list(record)[:20]) or "none"
    return Broken("no_layout", f"no {kind} in its columns ({columns})")
