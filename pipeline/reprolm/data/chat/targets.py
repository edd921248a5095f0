"""Encoding a conversation as ids, with a mask of the assistant's tokens."""

import json
import re
from bisect import bisect_left
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from tokenizers import AddedToken, Encoding, Tokenizer

from reprolm.core.errors import UserError
from reprolm.data.chat.conversation import Broken, Conversation
from reprolm.data.chat.template import Template
from reprolm.data.rows.vocabulary import TEMPLATE, special_names

# Unicode sets these aside for a program's own use. The first goes before a special token that a
# message only quotes, the second before one that the template wrote, and the third ends a token.
_QUOTED, _MEANT, _CUT = "\ufdd0\ufdd1\ufdd2"
_UNUSABLE = re.compile("[\ufdd0-\ufdd2\ud800-\udfff]")
# No real text has longer tokens on average, so a huge record is not encoded only to be cut.
_CHARS_PER_TOKEN = 100

Span = tuple[int, int]


class Example(NamedTuple):
    ids: np.ndarray
    marks: np.ndarray
    """Whether each token is part of a reply, or ends one."""


class ChatEncoder:
    """Renders and encodes conversations for training, and prompts for generation.

    Only the template can produce a special token. One that a message spells out stays plain text.
    """

    def __init__(self, tokenizer_json: str, template: Template) -> None:
        self._template, spec = template, json.loads(tokenizer_json)
        special = {token["content"]: token for token in spec["added_tokens"] if token["special"]}
        if merges := spec["model"].get("merges"):
            # With no pre-tokenizer to split it, a quoted "</s>" could be merged into the real one.
            spec["model"]["merges"] = [merge for merge in merges if "".join(merge) not in special]
        spec |= dict.fromkeys(("post_processor", "truncation", "padding"))
        self._tokenizer = Tokenizer.from_str(json.dumps(spec))
        # Every special token is now plain text, and has an alias that only the template can write.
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
        names = "|".join(map(re.escape, sorted(special, key=len, reverse=True))) or "(?!)"
        self._spelt = re.compile(f"(?={names})")
        self._meant = re.compile(f"(?<!{_QUOTED})(?:{names})")
        self._end = self._find_end()
        self.end_id = ids[self._end] if self._end else None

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
        text = self._template.render(conversation.edited(self._quote), prompt=True)
        return self._real_ids[self._encode(self._aliased(text)).ids].tolist()

    def examples(self, conversation: Conversation, replies: list[int], limit: int) -> list[Example]:
        """Encode the `replies` that end within `limit` tokens, each after its generation prompt.

        Most templates add one turn to another, which makes one example. Others, such as Qwen3's,
        rewrite a reply once it is in the past; then each reply that would change has its own.
        """
        quoted = conversation.edited(self._quote)
        if quoted != conversation:
            plain, guarded = self._template.render(conversation), self._template.render(quoted)
            if plain != guarded.replace(_QUOTED, ""):
                raise Broken("template_mismatch", "the chat template acts on a quoted token")
        groups: list[tuple[str, list[Span], int]] = []
        for reply in replies:
            text, start = self._through(quoted, reply)
            if len(text) > limit * _CHARS_PER_TOKEN:
                break
            spans = groups.pop()[1] if groups and text.startswith(groups[-1][0]) else []
            groups.append((text, [*spans, (start, len(text))], reply))
        examples = []
        for text, spans, last in groups:
            ids, places = self._tokens(text, spans)
            if places := [(start, end) for start, end in places if end <= limit]:
                self._template.check_complete(conversation.first(last + 1))
                marks = np.zeros(places[-1][1], bool)
                for start, end in places:
                    marks[start:end] = True
                examples.append(Example(ids[: len(marks)], marks))
        return examples

    def _quote(self, text: str) -> str:
        """Mark each special token that a message spells out, so that it is encoded as text."""
        if found := _UNUSABLE.search(text):
            raise Broken("not_text", f"it holds U+{ord(found[0]):04X}, which is no character")
        return self._spelt.sub(_QUOTED, text)

    def _find_end(self) -> str | None:
        """Return the first special token that the template writes after a reply."""
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "_reprolm_"}]
        try:
            text = self._template.render(Conversation(turns))
        except Broken as broken:
            raise UserError(
                f"{self._template.place}: on a question and its answer, {broken.detail}."
            ) from None
        found = self._meant.search(text.partition("_reprolm_")[2])
        return found[0] if found else None

    def _through(self, conversation: Conversation, reply: int) -> tuple[str, int]:
        """Return the rendered text up to a reply's end token, and the reply's offset in it."""
        before = self._template.render(conversation.first(reply), prompt=True)
        after = self._template.render(conversation.first(reply + 1))
        if not before or not after.startswith(before):
            raise Broken(
                "template_mismatch",
                f"the chat template's prompt for turn {reply + 1} is not the text before that turn",
            )
        written = list(self._meant.finditer(after, len(before)))
        # A tool call may end in a token of its own.
        if not (ends := [token for token in written if token[0] == self._end] or written):
            raise Broken("template_mismatch", f"the chat template does not end turn {reply + 1}")
        return after[: ends[-1].end()], len(before)

    def _tokens(self, text: str, spans: list[Span]) -> tuple[np.ndarray, list[Span]]:
        """Encode `text`, and convert `spans` from characters to tokens."""
        edges = [0, *(edge for span in spans for edge in span)]
        pieces = [self._aliased(text[start:end]) for start, end in pairwise(edges)]
        ids, counts, mixed = self._encode_turns(pieces)
        if mixed:
            # One token holds the end of a prompt and the start of its reply. A model is given the
            # prompt's own tokens, so it must learn to go on from those.
            whole = self._text_of(ids)
            ids, counts, _ = self._encode_turns(
                [p + _CUT * (n in mixed) for n, p in enumerate(pieces)]
            )
            counts = [count - int((ids[:count] == self._cut).sum()) for count in counts]
            if self._text_of(ids := ids[ids != self._cut]) != whole:
                raise Broken("template_mismatch", "a reply cannot start on a token of its own")
        return self._real_ids[ids], list(zip(counts[::2], counts[1::2], strict=True))

    def _encode_turns(self, pieces: list[str]) -> tuple[np.ndarray, list[int], list[int]]:
        """Encode alternating prompts and replies as one text.

        Returns the ids, the number of tokens that start before the end of each piece, and the
        indices of the prompts that end inside a token.
        """
        encoding = self._encode("".join(pieces))
        offsets, ends = encoding.offsets, list(accumulate(map(len, pieces)))
        counts = [bisect_left(offsets, (end, 0)) for end in ends]
        mixed = [n for n in range(0, len(ends), 2) if offsets[counts[n] - 1][1] > ends[n]]
        return np.array(encoding.ids), counts, mixed

    def _aliased(self, text: str) -> str:
        return self._meant.sub(lambda token: _MEANT + token[0], text).replace(_QUOTED, "")

    def _encode(self, text: str) -> Encoding:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _text_of(self, ids: np.ndarray) -> str:
        return self._tokenizer.decode(ids.tolist(), skip_special_tokens=False)
