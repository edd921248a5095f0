"""Talking to a model: a reply as it is written, with the KV cache kept from turn to turn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from reprolm.core.errors import UserError
from reprolm.data.chat.conversation import Broken, Conversation, Message
from reprolm.data.chat.targets import ChatEncoder
from reprolm.data.chat.template import Template
from reprolm.model.sampling import Reader, Sampling


class Writer:
    """Generates text from a prompt, reusing the KV cache for the prefix that it has seen before."""

    def __init__(
        self, model: Any, tokenizer: Any, how: Sampling, max_tokens: int, seed: int
    ) -> None:
        self._reader, self._random = Reader(model), torch.Generator().manual_seed(seed)
        self._how = replace(how, vocabulary=max(tokenizer.get_vocab().values()) + 1)
        self._decode = tokenizer.backend_tokenizer.decode
        ends = model.generation_config.eos_token_id
        self.stops = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self.context = getattr(model.config, "max_position_embeddings", None) or 2**31
        self.max_tokens = max_tokens
        self.finished = False
        """Whether the model ended its last text by itself."""

    def write(self, prompt: list[int], after_prompt: bool) -> Iterator[str]:
        """Yield the text as it is generated.

        With `after_prompt`, it is decoded together with the prompt, which keeps a leading space
        that some decoders would drop.
        """
        if len(prompt) >= self.context:
            raise UserError(
                f"the prompt has {len(prompt):,} tokens, and this model reads and writes "
                f"{self.context:,} in all. Shorten it."
            )
        ids, start, self.finished = list(prompt), 0 if after_prompt else len(prompt), False
        shown = len(text := self._decode(ids[start:]))
        while len(ids) < min(len(prompt) + self.max_tokens, self.context):
            if (token := self._next(ids)) in self.stops:
                self.finished = True
                break
            ids.append(token)
            # A character may take several tokens.
            if not (text := self._decode(ids[start:])).endswith("\ufffd"):
                yield text[shown:]
                shown = len(text)
        yield text[shown:]

    def _next(self, ids: list[int]) -> int:
        chances = self._how.chances(self._reader.logits(ids), [ids])
        # As transformers draws, so that a seed gives the same text there.
        return int(torch.multinomial(chances.cpu(), 1, generator=self._random))


class Completion:
    """A session with a base model, which continues each text on its own."""

    greeting = "will continue each line that you type. Ctrl-C stops it, and Ctrl-D leaves."
    forgotten = 0

    def __init__(self, writer: Writer, tokenizer: Any) -> None:
        self._writer, self._tokenizer = writer, tokenizer

    def reset(self) -> None:
        pass

    def reply(self, text: str) -> Iterator[str]:
        ids = self._tokenizer.encode(text, split_special_tokens=True)
        return self._writer.write(ids or [self._tokenizer.eos_token_id], after_prompt=True)


class Chat:
    """A conversation. Its prompts come from the same encoder as the training data."""

    greeting = "is ready. /reset forgets the conversation, Ctrl-C stops a reply, and Ctrl-D leaves."

    def __init__(self, writer: Writer, tokenizer: Any, system: str | None) -> None:
        names = tokenizer.special_tokens_map
        template = Template(tokenizer.get_chat_template(), names, tokenizer.name_or_path)
        self._encoder = ChatEncoder(tokenizer.backend_tokenizer.to_str(), template)
        self._writer = writer
        writer.stops.add(self._encoder.end_id)
        self._system: list[Message] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []
        self.forgotten = 0
        """How many exchanges the last prompt dropped, to leave room for its reply."""

    def reset(self) -> None:
        self._turns = []

    def reply(self, text: str) -> Iterator[str]:
        turns: list[Message] = [*self._turns, {"role": "user", "content": text}]
        room = self._writer.context - min(self._writer.max_tokens, self._writer.context // 4)
        self.forgotten = 0
        while len(prompt := self._prompt(turns)) > room and len(turns) > 1:
            turns, self.forgotten = turns[2:], self.forgotten + 1
        answer: Message = {"role": "assistant", "content": ""}
        for piece in self._writer.write(prompt, after_prompt=False):
            # At every piece, so that a reply that is interrupted stays as far as it was seen.
            answer["content"] += piece
            self._turns = [*turns, answer]
            yield piece

    def _prompt(self, turns: list[Message]) -> list[int]:
        try:
            return self._encoder.prompt(Conversation(self._system + turns))
        except Broken as broken:
            raise UserError(f"this conversation cannot be encoded: {broken.detail}.") from None
