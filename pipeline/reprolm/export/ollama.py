"""Ollama's Modelfile. Ollama takes no Jinja, so its template is inferred from rendered samples."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reprolm.core import files
from reprolm.core.errors import warn
from reprolm.data.chat.conversation import Broken, Conversation
from reprolm.data.chat.template import Template


@dataclass(frozen=True)
class Turns:
    """The text that a chat template puts around the messages."""

    prompt: str
    """A whole prompt of one message."""
    system: list[str] | None
    """Before a system message, and from there to the first question."""
    exchange: list[str] | None
    """Before a first question, between it and a reply, up to the next question, after the last."""


def turns(tokenizer: Any) -> Turns | None:
    """Render sample chats to find the text around each turn. Returns None without a template."""
    if not tokenizer.chat_template:
        return None
    place = tokenizer.name_or_path
    template = Template(tokenizer.get_chat_template(), tokenizer.special_tokens_map, place)

    def around(*roles: str) -> list[str] | None:
        marks = [f"_reprolm{number}_" for number in range(len(roles))]
        messages = [{"role": r, "content": mark} for r, mark in zip(roles, marks, strict=True)]
        try:
            text = template.render(Conversation(messages), prompt=True)
        except Broken:
            return None
        pieces = re.split(r"(_reprolm\d+_)", text)
        return pieces[::2] if pieces[1::2] == marks else None

    single, system = around("user"), around("system", "user")
    exchange = around("user", "assistant", "user")
    # What surrounds a turn must not depend on how many there are.
    longer = exchange and [*exchange[:3], *exchange[1:]]
    if longer != around("user", "assistant", "user", "assistant", "user"):
        exchange = None
    if exchange and single != [exchange[0], exchange[3]]:
        exchange = None
    return Turns("".join(single or []), system and system[:2], exchange)


def write_modelfile(model: Path, chat: Turns | None, stops: list[str], opening: str) -> None:
    """Write the Modelfile beside `model`. `opening` is the token that llama.cpp adds to prompts."""
    lines = [f"FROM ./{model.name}"]
    if chat is None:
        lines.append('TEMPLATE """{{ .Prompt }}"""')
    elif chat.exchange:
        lines.append(f'TEMPLATE """{_go_template(chat.exchange, chat.system, opening)}"""')
    else:
        warn("the chat template is too irregular for Ollama's, so the Modelfile has no TEMPLATE.")
    lines += [f'PARAMETER stop "{stop}"' for stop in stops]
    files.write_text(model.with_name("Modelfile"), "\n".join(lines) + "\n")


def _go_template(exchange: list[str], system: list[str] | None, opening: str) -> str:
    def text(literal: str) -> str:
        return "{{ " + json.dumps(literal, ensure_ascii=False) + " }}"

    first, after_question, after_reply, last = exchange
    first = first.removeprefix(opening)
    # A template that has no system turn gets its text at the start of the first question.
    before, after = system or (first, "\n\n")
    lines = [
        "{{- if .System }}" + text(before.removeprefix(opening)) + "{{ .System }}" + text(after),
        "{{- else }}" + text(first) + "{{ end }}",
        "{{- range $i, $_ := .Messages }}",
        '{{- if eq .Role "assistant" }}{{ .Content }}',
        "{{- if gt (len (slice $.Messages $i)) 1 }}" + text(after_reply) + "{{ end }}",
        '{{- else if eq .Role "user" }}{{ .Content }}',
        "{{- if gt (len (slice $.Messages $i)) 1 }}" + text(after_question),
        "{{- else }}" + text(last) + "{{ end }}",
        "{{- end }}{{ end }}",
    ]
    return "\n".join(lines)
