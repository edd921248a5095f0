"""Rendering a chat template as transformers does, without importing it and torch with it."""

import json
from contextlib import suppress
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from reprolm.core.errors import UserError
from reprolm.data.chat.conversation import Broken, Conversation, Message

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
        self.place, self._sources = place, [source, *special_names.values()]
        try:
            self._template = environment.from_string(source, special_names)
        except TemplateSyntaxError as error:
            raise UserError(
                f"{place}: line {error.lineno} of the chat template is not Jinja: {error.message}"
            ) from None
        # Jinja copies these for each rendering, and a plain dictionary is the quickest to copy.
        self._template.globals = dict(self._template.globals)

    def render(self, conversation: Conversation, prompt: bool = False, **variables: Any) -> str:
        """Render the messages. `prompt` adds the text that opens the assistant's next turn."""
        try:
            return self._template.render(
                messages=conversation.messages,
                tools=conversation.tools or None,
                documents=None,
                add_generation_prompt=prompt,
                **variables,
            )
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise Broken("template_refused", f"the chat template failed: {error}") from None

    def default_system(self) -> str | None:
        """Return the system prompt that the template adds to a conversation that has none."""
        question: Message = {"role": "user", "content": "."}
        with suppress(Broken):
            given = self.render(Conversation([{"role": "system", "content": "\0"}, question]))
            before, _, after = given.partition("\0")
            plain = self.render(Conversation([question]))
            if plain.startswith(before) and plain.endswith(after):
                return plain[len(before) : len(plain) - len(after)] or None
        return None

    def vocabulary(self) -> str:
        """Return a text that holds every token that the template is known to write."""
        texts = [*map(str, self._sources)]
        # Some templates put a token together, as in '<|' + role + '|>'.
        for roles in ("user", "system user assistant user", "user assistant tool"):
            with suppress(Broken):
                turns = Conversation([{"role": role, "content": "."} for role in roles.split()])
                texts.append(self.render(turns, prompt=True))
        return "\n".join(texts)
