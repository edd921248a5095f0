"""Normalising the ways that datasets write turns and tools to transformers' message format."""

import ast
import json
import warnings
from typing import Any

from reprolm.data.chat.conversation import Broken, Message

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("tool", "observation", "function", "tool_response", "ipython"), "tool"),
}


def fields(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with lower-case keys, and without its null values."""
    return {key.strip().lower(): value for key, value in record.items() if value is not None}


def first_of(record: dict[str, Any], *names: str) -> Any:
    """Return the value of the first of `names` that is present and not empty, or None."""
    return next((record[name] for name in names if record.get(name, "") != ""), None)


def unpacked(value: Any) -> Any:
    """Parse a list or object that is stored as JSON or Python text. Returns other values as is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return json.loads(value, strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(value.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def are_turns(value: Any) -> bool:
    """Whether a column that may hold either text or turns holds turns."""
    first = value[0] if isinstance(value, list) and value else value
    keys = fields(first).keys() if isinstance(first, dict) else set()
    return bool(keys & {"role", "from"} and keys & {"content", "value", "text", "tool_calls"})


def to_text(value: Any) -> str:
    """Return a turn's content as text. Raises `Broken` for an image or any other part."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if type(value) in (int, float):
        return str(value)
    if isinstance(value, list) and all(isinstance(part, dict) for part in value):
        for part in value:
            if not isinstance(part.get("text"), str):
                raise Broken("not_text", f"a turn has a part of type {part.get('type')}")
        return "".join(part["text"] for part in value)
    raise Broken("not_text", f"a turn holds {json.dumps(value, ensure_ascii=False)[:60]}")


def to_messages(turns: Any) -> list[Message]:
    """Convert a list of turns, in OpenAI's or ShareGPT's format, to messages."""
    turns = [turns] if isinstance(turns := unpacked(turns), dict) else turns
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise Broken("no_layout", "the turns are not a list of objects")
    messages: list[Message] = []
    for turn in turns:
        message = _message(fields(turn))
        only_calls = "tool_calls" in message and message.keys() <= {"role", "content", "tool_calls"}
        if only_calls and not message["content"] and messages[-1:] and _is_reply(messages[-1]):
            # ShareGPT gives each call a turn of its own, after the words that lead up to it.
            messages[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
        elif message["role"] != "system" or message["content"].strip():
            messages.append(message)
    return messages


def to_tools(value: Any) -> list[dict[str, Any]]:
    tools = [tools] if isinstance(tools := unpacked(value or []), dict) else tools
    if not isinstance(tools, list):
        raise Broken("bad_tool", "the tools are not a JSON list")
    return [{"type": "function", "function": _function(tool)} for tool in tools]


def _is_reply(message: Message) -> bool:
    return message["role"] == "assistant"


def _message(turn: dict[str, Any]) -> Message:
    spelt = first_of(turn, "role", "from")
    if (role := _ROLES.get(str(spelt).strip().lower())) is None:
        raise Broken("unknown_role", f"a turn's role is {str(spelt)[:40]}")
    content = first_of(turn, "content", "value", "text")
    calls = first_of(turn, "tool_calls", "function_call")
    if role == "call":
        role, content, calls = "assistant", None, content or [None]
    elif role == "tool" and isinstance(content, dict | list | bool) and not _are_parts(content):
        content = json.dumps(content, ensure_ascii=False)
    message: Message = {"role": role, "content": to_text(content)}
    if role == "tool":
        message |= {key: turn[key] for key in ("name", "tool_call_id") if turn.get(key)}
    if role == "assistant":
        if reasoning := first_of(turn, "reasoning_content", "reasoning", "thinking"):
            message["reasoning_content"] = to_text(reasoning)
        if calls := unpacked(calls):
            message["tool_calls"] = [*map(_call, calls if isinstance(calls, list) else [calls])]
        if turn.get("weight") == 0:
            message["weight"] = 0
    return message


def _are_parts(content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(part, dict) and part.get("type") == "text" for part in content
    )


def _function(value: Any) -> dict[str, Any]:
    """Return the function object of a tool definition or call, without OpenAI's wrapper."""
    if isinstance(value := unpacked(value), dict):
        value = value.get("function") or value
    if not isinstance(value, dict) or not isinstance(value.get("name"), str) or not value["name"]:
        raise Broken("bad_tool", "a tool or call is not a JSON object with a name")
    return value


def _call(call: Any) -> dict[str, Any]:
    function = _function(call := unpacked(call))
    # OpenAI holds the arguments as JSON text, which a template would quote a second time.
    arguments = unpacked(first_of(fields(function), "arguments", "parameters") or {})
    if not isinstance(arguments, dict):
        raise Broken("bad_tool", f"the arguments of {function['name']} are not a JSON object")
    named = {"id": call["id"]} if call.get("id") else {}
    function = {"name": function["name"], "arguments": arguments}
    return {**named, "type": "function", "function": function}
