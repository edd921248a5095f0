"""Making the tokenizer folder: trained on the corpus, or adopted from a published one."""

from collections.abc import Iterator
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from reprolm.core import files
from reprolm.core.errors import UserError, say, warn
from reprolm.core.progress import Progress
from reprolm.data.tokenize import bpe, published_tokenizer, sample
from reprolm.data.tokenize.settings import TokenizerTraining

END, TURN_START, TURN_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
CHATML = Path(__file__).with_name("chatml.jinja")
_MEASURED_BYTES = 131_072


def train(sources: dict[str, list[Path]], settings: TokenizerTraining, out: Path) -> Tokenizer:
    """Train a BPE tokenizer on a sample of the sources, and save it in `out` with ChatML."""
    if not sources:
        raise UserError(
            "there is no text to train a tokenizer on. List a source in `corpus`, or name a "
            "published tokenizer in tokenizer.init_from or model.init_from."
        )
    text = _with_progress(sources, settings.sample_bytes)
    tokenizer = bpe.train(text, settings.vocab_size, [END, TURN_START, TURN_END])
    if (size := tokenizer.get_vocab_size()) < settings.vocab_size:
        warn(
            f"tokenizer.vocab_size is {settings.vocab_size:,}, but the sample has text for only "
            f"{size:,} tokens. The model will have {size:,}. For more, add text or raise "
            "tokenizer.sample_bytes."
        )
    _save(out, tokenizer, {"eos_token": END, "pad_token": END}, CHATML.read_text("utf-8"))
    return tokenizer


def _with_progress(sources: dict[str, list[Path]], limit: int) -> Iterator[str]:
    with Progress("tokenizer", sample.expected_bytes(sources, limit), "B") as progress:
        for text in sample.across_sources(sources, limit):
            progress.advance(len(text))
            yield text.decode()


def adopt(folder: Path, out: Path) -> Tokenizer:
    """Save a published tokenizer with its ids and chat template. One without any gets ChatML."""
    tokenizer, roles, template = published_tokenizer.read(folder)
    turns = [TURN_START, TURN_END]
    absent = [token for token in turns if tokenizer.token_to_id(token) is None]
    if template is not None:
        turns = [token for token in turns if token in template and token not in absent]
    elif absent:
        say(f"tokenizer: it has no chat template, so it gets ChatML and {' and '.join(absent)}")
    # Only a token that is marked special stays text when a document quotes it.
    special = {t.content for t in tokenizer.get_added_tokens_decoder().values() if t.special}
    plain = [token for token in dict.fromkeys([*roles.values(), *turns]) if token not in special]
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in plain])
    roles = {"pad_token": roles["eos_token"], **roles}
    _save(out, tokenizer, roles, template or CHATML.read_text("utf-8"))
    return tokenizer


def measure(tokenizer: Tokenizer, sources: dict[str, list[Path]]) -> dict[str, float]:
    """Return bytes per token on a sample of each source. Warns if decoding loses text."""
    tokenizer.encode_special_tokens = True
    figures = {}
    for name, parts in sources.items():
        texts = [text.decode() for text in sample.across_sources({name: parts}, _MEASURED_BYTES)]
        ids = [row.ids for row in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        back = tokenizer.decode_batch(ids, skip_special_tokens=False)
        # A SentencePiece decoder takes a space off the start, where these pieces often have one.
        if any(a.lstrip(" ") != b.lstrip(" ") for a, b in zip(back, texts, strict=True)):
            warn(
                f"the tokenizer does not give all text of {name} back exactly: it normalizes or "
                "lacks some characters. One that is trained here loses nothing."
            )
        if tokens := sum(map(len, ids)):
            figures[name] = round(sum(len(text.encode()) for text in texts) / tokens, 3)
    return figures


def _save(out: Path, tokenizer: Tokenizer, roles: dict[str, str], template: str) -> None:
    # The generic class takes tokenizer.json as it is, in transformers 4 and 5. A model's own class
    # rebuilds parts of it, and could give other ids than the ones that we train on.
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        **dict(sorted(roles.items())),
    }
    files.fresh_folder(out)
    files.write_text(out / "tokenizer.json", tokenizer.to_str(pretty=True))
    files.write_json(out / "tokenizer_config.json", config)
    files.write_text(out / "chat_template.jinja", template)
