"""Rendering a chat template as transformers does, without importing it and torch with it."""

import json
from copy import deepcopy
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from reprolm.core.errors import UserError
from reprolm.data.chat.conversation import Broken, Conversation

# Some templates write today's date, which would make the tokens differ from day to day.
_TODAY = date(2025, 1, 1)


class _Generation(Extension):
    """transformers' {% generation %} tag, which changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class Template:
    """A compiled chat template. `place` names its file in errors."""

    def __init__(self, source: str, special_names: dict[str, str], place: object) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, "jinja2.ext.loopcontrols"],
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
        self.place = place
        try:
            self._template = environment.from_string(source, special_names)
        except TemplateSyntaxError as error:
            raise UserError(
                f"{place}: line {error.lineno} of the chat template is not Jinja: {error.message}"
            ) from None

    def render(self, conversation: Conversation, prompt: bool = False) -> str:
        """Render the messages. `prompt` adds the text that opens the assistant's next turn."""
        try:
            return self._template.render(
                messages=conversation.messages,
                tools=conversation.tools or None,
                documents=None,
                add_generation_prompt=prompt,
            )
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise Broken("template_refused", f"the chat template failed: {error}") from None

    def check_complete(self, conversation: Conversation) -> None:
        """Raise `Broken` if the template would silently leave out part of the conversation.

        Each part gets a unique tag, and every tag must appear in the rendered text.
        """
        tagged, tags = deepcopy(conversation), dict[str, str]()

        def tag(holder: dict[str, Any], key: str, what: str) -> None:
            tags[mark := f"_reprolm{len(tags)}_"] = what
            holder[key] = holder.get(key, "") + mark

        for message in tagged.messages:
            for call in message.get("tool_calls", []):
                tag(call["function"], "name", "a tool call")
                tag(call["function"]["arguments"], "_reprolm", "a tool call's arguments")
            if message["content"]:
                tag(message, "content", f"the text of a turn of {message['role']}")
        # Templates leave out earlier reasoning on purpose.
        if "reasoning_content" in tagged.messages[-1]:
            tag(tagged.messages[-1], "reasoning_content", "the reasoning")
        for tool in tagged.tools:
            tag(tool["function"], "name", "the list of tools")
        text = self.render(tagged)
        for mark, what in tags.items():
            if mark not in text:
                raise Broken("template_omits", f"the chat template leaves out {what}")
