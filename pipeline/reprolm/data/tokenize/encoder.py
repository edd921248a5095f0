"""Documents to ids: with gigatoken where it agrees with `tokenizers`, which defines the ids."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.rows import indexed
from reprolm.data.tokenize import pieces

Encode = Callable[[bytes], np.ndarray]

# `tokenizers` needs over a hundred bytes of memory for each byte that it is given.
PIECE_BYTES = 262_144
_CHECKED_BYTES = 2_048
_PROBE = (
    "It's 12345.6 o'clock,  WE'LL say:\r\n\r\n\tif (x_1 <= 0x1F) {  \n   naïve cafe\u0301\u00a0"
    "Привет नमस्ते مرحبا 你好，龘。ｆｕｌｌ　１２ 👩\u200d🔬\x00\x1f\x85 "
)

# Unicode 17 made letters and digits of some of these characters. gigatoken knows that and
# tokenizers 0.23 does not. They are too rare for a sample to meet, so they are looked for.
_DISPUTED = re.compile(
    rb"\xe0(?:\xa2\x8f|[\xb1\xb3]\x9c)|\xea\x9f|\xf0[\x90\x91\x96\x98\x9e\xab\xac\xb2\xb3]"
)


class Disagreement(Exception):
    """gigatoken cannot stand in for `tokenizers` here. The message says why."""


class Encoder:
    """Encodes documents. A special token that a document spells out is encoded as plain text."""

    def __init__(self, folder: Path) -> None:
        self._spec = files.read_json(folder / "tokenizer.json")
        added = self._spec["added_tokens"]
        special = {token["content"] for token in added if token["special"]}
        if merges := self._spec["model"].get("merges"):
            # With no pre-tokenizer to split it, a quoted "</s>" could be merged into the real one.
            self._spec["model"]["merges"] = [m for m in merges if "".join(m) not in special]
        self._tokenizer = Tokenizer.from_str(json.dumps(self._spec))
        self._tokenizer.encode_special_tokens = True
        vocabulary = self._tokenizer.get_vocab()
        self.vocab_size = max(vocabulary.values()) + 1
        self.dtype = indexed.dtype_for(self.vocab_size)
        end = files.read_json(folder / "tokenizer_config.json")["eos_token"]
        self.eos = vocabulary[end]
        if self.eos in self.reference(end.encode()):
            raise UserError(
                f"this {self._spec['model']['type']} tokenizer reads the text {end} as its end "
                "token, so a document that quotes it would end there. Set tokenizer.init_from to "
                "a BPE tokenizer, or to null."
            )
        # A tokenizer that starts every prompt with a token must start every document with it.
        marked = self._tokenizer.encode("a")
        self.opening: list[int] = marked.ids[: marked.special_tokens_mask.index(0)]

    def reference(self, text: bytes) -> np.ndarray:
        """Encode with `tokenizers`, which is slow and defines the right ids."""
        ids = self._tokenizer.encode(text.decode(), add_special_tokens=False).ids
        return np.array(ids, np.uint32)

    def fast(self) -> Encode:
        """Return gigatoken's encode function, or raise `Disagreement` if it cannot be used.

        Make a new one for each shard, as its cache of words grows without limit.
        """
        import gigatoken

        # It has no switch to leave special tokens as text, so it is not told of them.
        ordinary = [token for token in self._spec["added_tokens"] if not token["special"]]
        try:
            fast = gigatoken.Tokenizer.from_json(
                json.dumps({**self._spec, "added_tokens": ordinary})
            )
        except Exception as error:  # It raises several classes, for what it does not support.
            cause = str(error).strip().partition("\n")[0]
            raise Disagreement(f"gigatoken cannot load this tokenizer ({cause})") from None
        added = " ".join(token["content"] for token in self._spec["added_tokens"][:300])
        self._compare(fast.backend.encode, f"{_PROBE}{added}".encode())
        return lambda text: self.reference(text) if _disputed(text) else fast.backend.encode(text)

    def check(self, encode: Encode, texts: list[bytes]) -> None:
        """Raise `Disagreement` unless `encode` matches `reference` on a sample of `texts`.

        The sample is small, as `tokenizers` is fifty times slower.
        """
        for text in texts[:: max(1, len(texts) // 2)][:2]:
            start = pieces.character_start(text, max(0, len(text) - _CHECKED_BYTES) // 2)
            self._compare(
                encode, text[start : pieces.character_start(text, start + _CHECKED_BYTES)]
            )

    def _compare(self, encode: Encode, text: bytes) -> None:
        if not np.array_equal(encode(text), self.reference(text)):
            raise Disagreement("gigatoken gave other ids on a sample")

    def documents(
        self, encode: Encode, texts: list[bytes], lengths: list[int]
    ) -> Iterator[np.ndarray]:
        """Yield the ids, with end tokens, in chunks. Appends each document's size to `lengths`."""
        opening, end = np.array(self.opening, np.uint32), np.array([self.eos], np.uint32)
        runs, held = [], 0
        for text in texts:
            runs.append(opening)
            length = len(opening) + 1
            for number, piece in enumerate(pieces.cut(text, PIECE_BYTES)):
                runs.append(_continued(encode, piece) if number else encode(piece))
                length += len(runs[-1])
                if (held := held + len(piece)) > PIECE_BYTES:
                    yield np.concatenate(runs, dtype=self.dtype, casting="unsafe")
                    runs, held = [], 0
            runs.append(end)
            lengths.append(length)
        if runs:
            yield np.concatenate(runs, dtype=self.dtype, casting="unsafe")


def _disputed(text: bytes) -> bool:
    # A search for one byte runs at the speed of memory, and spares most text the pattern.
    return (0xE0 in text or 0xEA in text or 0xF0 in text) and bool(_DISPUTED.search(text))


def _continued(encode: Encode, piece: bytes) -> np.ndarray:
    """Encode a piece from the middle of a text, without the leading space that some tokenizers add.

    The space goes to a short prefix, whose ids are then dropped.
    """
    for lead in (b"a", b"\n"):
        dropped, ids = encode(lead), encode(lead + piece)
        if np.array_equal(ids[: len(dropped)], dropped):
            return ids[len(dropped) :]
    return encode(piece)
