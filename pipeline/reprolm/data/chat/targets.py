"""Encoding a conversation as ids, with a mask of the assistant's tokens."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, pairwise, repeat
from pathlib import Path
from typing import Self

import numpy as np
from tokenizers import AddedToken, Tokenizer

from reprolm.core.errors import UserError
from reprolm.data.chat.conversation import Broken, Conversation
from reprolm.data.chat.dialect import QUOTED
from reprolm.data.chat.fast_encoder import Encoded, FastEncoder
from reprolm.data.chat.replies import ReplyFinder, Text
from reprolm.data.chat.template import Template
from reprolm.data.rows.packing import Example
from reprolm.data.rows.vocabulary import TEMPLATE, special_names

# Unicode sets these aside for a program's own use. The first goes before a special token that is
# meant as one, and the second ends a token.
_MEANT, _CUT = "\ufdd1\ufdd2"
# How the widespread templates open a conversation, and end a reply.
_OPENED = re.compile(
    r"\s*(<[^<>\s]+>\s*)?(\[INST].*\[/INST]|<start_of_turn>user|<[|｜](system|user)[|｜]>"
    r"|<\|(im_start|start_header_id|start)\|>(system|user)\b)",
    re.IGNORECASE | re.DOTALL,
)
_ENDS = ("</s>", "<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<end_of_turn>")


class ChatEncoder:
    """Renders and encodes conversations for training, and prompts for generation.

    Only the template can produce its markers: one that a message spells out stays plain text. Any
    other special token, such as one that the user added, is that token.
    """

    def __init__(self, tokenizer_json: str, template: Template) -> None:
        self._template, spec = template, json.loads(tokenizer_json)
        special = {token["content"]: token for token in spec["added_tokens"] if token["special"]}
        if merges := spec["model"].get("merges"):
            # With no pre-tokenizer to split it, a quoted "</s>" could be merged into the real one.
            spec["model"]["merges"] = [merge for merge in merges if "".join(merge) not in special]
        spec |= dict.fromkeys(("post_processor", "truncation", "padding"))
        self._tokenizer = Tokenizer.from_str(json.dumps(spec))
        # Every special token is now plain text, and has an alias that no message can spell.
        self._tokenizer.encode_special_tokens = True
        flags = ("lstrip", "rstrip", "normalized")
        aliases = [
            AddedToken(_MEANT + name, **{flag: token[flag] for flag in flags})
            for name, token in special.items()
        ]
        self._tokenizer.add_tokens([*aliases, AddedToken(_CUT, normalized=False)])
        ids = {t.content: n for n, t in self._tokenizer.get_added_tokens_decoder().items()}
        self._cut = ids[_CUT]
        self._real_ids = np.arange(self._cut + 1, dtype=np.int32)
        for name in special:
            self._real_ids[ids[_MEANT + name]] = ids[name]
        written = template.vocabulary()
        self._special = _any_of(special)
        self._markers = _any_of(name for name in special if name in written)
        self._finder = ReplyFinder(template, self._markers)
        self.end_id = ids[self._finder.end] if self._finder.end else None
        # After a space, it is more likely the last word of a sentence about that token.
        self._ended = re.compile(
            rf"(?<! ){_any_of([*_ENDS, self._finder.end or _CUT]).pattern}\s*\Z"
        )
        self.fast: FastEncoder | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load a tokenizer folder. Refuses a template that ends a reply with no special token."""
        source = (folder / TEMPLATE).read_text("utf-8")
        template = Template(source, special_names(folder), folder)
        encoder = cls((folder / "tokenizer.json").read_text("utf-8"), template)
        if encoder.end_id is None:
            raise UserError(
                f"{folder}: the chat template puts no special token after a reply, so a model "
                "could not learn to stop. Set tokenizer.init_from to a copy of the tokenizer "
                f"whose {TEMPLATE} ends each reply with one, or that has no template."
            )
        return encoder

    def prompt(self, conversation: Conversation) -> list[int]:
        """Return the ids from which a model generates the next reply."""
        text = self._aliased(self._template.render(self._quoted(conversation), prompt=True))
        return self._real_ids[self._tokenizer.encode(text, add_special_tokens=False).ids].tolist()

    def render(self, conversation: Conversation, replies: list[int]) -> list[Text]:
        """Return the texts to learn `replies` from."""
        prepared = self._finder.dialect.prepared(conversation)
        texts = self._finder.find(quoted := self._quoted(prepared), replies)
        if quoted is not prepared and any(ascii(QUOTED).strip("'") in t.text for t in texts):
            raise Broken("template_mismatch", "the chat template escapes a quoted token")
        return texts

    def encode(self, texts: list[Text]) -> list[Example | Broken]:
        """Encode many texts at once, which is quicker than one by one."""
        edges = [
            sorted({e for r in t.replies for s in (r[:2], *r.muted) for e in s}) for t in texts
        ]
        pieces = [
            [text[start:end] for start, end in pairwise([0, *own])]
            for (text, _), own in zip(texts, edges, strict=True)
        ]
        quick = self.fast.encode(pieces, self._special) if self.fast and texts else repeat(None)
        examples: list[Example | Broken] = []
        for (_, replies), own, parts, encoded in zip(texts, edges, pieces, quick, strict=False):
            encoded = encoded or self._reference(parts, [own.index(r.start) for r in replies])
            if encoded is None:
                examples.append(Broken("template_mismatch", "a reply cannot start a token"))
                continue
            at, marks = dict(zip(own, encoded[1], strict=True)), np.zeros(len(encoded[0]), bool)
            for start, end, muted in replies:
                marks[at[start] : at[end]] = True
                for first, last in muted:
                    marks[at[first] : at[last]] = False
            examples.append(Example(encoded[0], marks, [at[reply.end] for reply in replies]))
        return examples

    def check_untemplated(self, conversation: Conversation) -> None:
        """Raise `Broken` if a template was applied to the text before, and would be twice."""
        for number, message in enumerate(conversation.messages, 1):
            text, end = message["content"], self._finder.end or _CUT
            if message["role"] == "assistant":
                marked = self._ended.search(text[-64:])
            else:
                marked = _OPENED.match(text) or (self._markers.match(text) if end in text else None)
            if marked and message["role"] != "tool":
                raise Broken("templated", f"turn {number} is already in a chat template's markers")

    def _quoted(self, conversation: Conversation) -> Conversation:
        """Break up each marker that a message spells out, so that it is encoded as text."""
        if not self._markers.search(conversation.text):
            return conversation
        first_letters = re.compile(f"(?={self._markers.pattern}).", re.DOTALL)
        return conversation.edited(lambda text: first_letters.sub(rf"\g<0>{QUOTED}", text))

    def _reference(self, pieces: list[str], prompts: list[int]) -> Encoded | None:
        """Encode the pieces as one text. Also returns the number of tokens up to the end of each.

        `prompts` has the indices of the pieces that a reply follows.
        """
        ids, counts, inside = self._encode(pieces := [*map(self._aliased, pieces)])
        if mixed := inside.intersection(prompts):
            # One token holds the end of a prompt and the start of its reply. A model is given the
            # prompt's own tokens, so it must learn to go on from those.
            whole = self._text_of(ids)
            ids, counts, _ = self._encode([p + _CUT * (n in mixed) for n, p in enumerate(pieces)])
            counts = [count - int((ids[:count] == self._cut).sum()) for count in counts]
            if self._text_of(ids := ids[ids != self._cut]) != whole:
                return None
        return self._real_ids[ids], counts

    def _encode(self, pieces: list[str]) -> tuple[np.ndarray, list[int], set[int]]:
        """Return the ids, how many end within each piece, and the pieces that end inside one."""
        encoding = self._tokenizer.encode("".join(pieces), add_special_tokens=False)
        offsets, ends = encoding.offsets, list(accumulate(map(len, pieces)))
        begun = [bisect_left(offsets, (end, 0)) for end in ends]
        inside = {n for n, end in enumerate(ends) if offsets[begun[n] - 1][1] > end}
        counts = [count - (n in inside) for n, count in enumerate(begun)]
        return np.array(encoding.ids), counts, inside

    def _aliased(self, text: str) -> str:
        return self._special.sub(rf"{_MEANT}\1", text).replace(QUOTED, "")

    def _text_of(self, ids: np.ndarray) -> str:
        return self._tokenizer.decode(ids.tolist(), skip_special_tokens=False)


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    return re.compile(f"({names or '(?!)'})")
