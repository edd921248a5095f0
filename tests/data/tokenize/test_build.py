import json

import pytest
from tokenizers import AddedToken, Tokenizer, normalizers
from transformers import AutoTokenizer

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.tokenize import build, clean
from reprolm.data.tokenize.settings import TokenizerTraining
from tests.data.tokenize.corpora import (
    AWKWARD,
    llama_2_style,
    publish,
    speeches,
    train,
    write_clean,
)

CHAT = [{"role": "user", "content": "\nHi "}, {"role": "assistant", "content": "你好"}]
CHATML = "<|im_start|>user\n\nHi <|im_end|>\n<|im_start|>assistant\n你好<|im_end|>\n"


def load(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def adopt(folder, tokenizer, **config):
    build.adopt(publish(folder / "published", tokenizer, **config), folder / "adopted")
    return AutoTokenizer.from_pretrained(folder / "adopted")


def test_transformers_loads_a_trained_tokenizer_and_loses_no_text(cwd):
    folder = train(cwd)
    theirs, ours = AutoTokenizer.from_pretrained(folder), load(folder)
    assert len(theirs) == 800
    assert theirs.eos_token == theirs.pad_token == "<|endoftext|>"
    for text in [*AWKWARD, speeches()[0]]:
        assert theirs(text).input_ids == ours.encode(text).ids
        assert theirs.decode(theirs(text).input_ids) == text


def test_the_template_is_chatml_and_lives_in_one_file(cwd):
    folder = train(cwd)
    render = AutoTokenizer.from_pretrained(folder).apply_chat_template
    assert render(CHAT, tokenize=False) == CHATML
    prompt = render(CHAT, tokenize=False, add_generation_prompt=True)
    assert prompt == CHATML + "<|im_start|>assistant\n"
    assert "chat_template" not in files.read_json(folder / "tokenizer_config.json")


def test_training_twice_gives_the_same_bytes(cwd):
    first, second = (train(cwd / name, sample_bytes=50_000) for name in ("a", "b b"))
    assert files.content_digest(first) == files.content_digest(second)
    assert files.content_digest(first) != files.content_digest(train(cwd / "c"))


def test_a_corpus_too_small_for_the_size_shows_both_numbers(cwd, capsys):
    # 256 bytes, 3 special tokens, and the merges that make "abc".
    assert load(train(cwd, ["abc"], vocab_size=6144)).get_vocab_size() == 261
    assert "is 6,144, but the sample has text for only 261" in capsys.readouterr().err


def test_no_corpus_and_nothing_to_adopt_fails_in_words(cwd):
    sources = clean.parts(write_clean(cwd, {}), "train")
    with pytest.raises(UserError, match=r"no text to train.*tokenizer\.init_from"):
        build.train(sources, TokenizerTraining(), cwd / "out")


def test_bytes_per_token_are_by_source_and_lost_text_is_named(cwd, capsys):
    tokenizer = load(train(cwd, ["abc"]))
    corpus = write_clean(cwd, {"train/en/part-00000": ["abc"], "train/zh/part-00000": ["Ａ好"]})
    assert build.measure(tokenizer, clean.parts(corpus, "train")) == {"en": 3, "zh": 1}
    assert "exactly" not in capsys.readouterr().err
    tokenizer.normalizer = normalizers.NFKC()
    build.measure(tokenizer, clean.parts(corpus, "train"))
    assert "all text of zh back exactly" in capsys.readouterr().err


def test_a_tokenizer_with_no_template_keeps_its_ids_and_gains_chatml(cwd):
    original = llama_2_style()
    adopted = adopt(cwd, original, eos_token={"content": "</s>"}, bos_token="<s>")
    size = original.get_vocab_size()
    assert adopted.get_vocab() == {
        **original.get_vocab(),
        "<|im_start|>": size,
        "<|im_end|>": size + 1,
    }
    assert adopted(speeches()[0]).input_ids == original.encode(speeches()[0]).ids
    assert (adopted.bos_token_id, adopted.eos_token_id, adopted.pad_token_id) == (1, 2, 2)
    assert adopted.apply_chat_template(CHAT, tokenize=False) == CHATML


@pytest.mark.parametrize("listed", [False, True])
def test_its_own_template_is_kept_and_no_token_is_added(cwd, listed):
    template = "{% for m in messages %}[{{ m.content }}]{{ eos_token }}{% endfor %}"
    stored = [{"name": "tools", "template": "no"}, {"name": "default", "template": template}]
    original = llama_2_style()
    adopted = adopt(cwd, original, eos_token="</s>", chat_template=stored if listed else template)
    assert adopted.get_vocab() == original.get_vocab()
    assert adopted.apply_chat_template(CHAT, tokenize=False) == "[\nHi ]</s>[你好]</s>"


def test_tokens_that_only_the_config_lists_get_the_ids_that_transformers_gives(cwd):
    original = llama_2_style()
    size = original.get_vocab_size()
    listed = {str(size + 1): {"content": "<end>", "special": True}, str(size): {"content": "<a>"}}
    adopted = adopt(cwd, original, eos_token="<end>", added_tokens_decoder=listed)
    before = AutoTokenizer.from_pretrained(cwd / "published")
    assert adopted("<a> x<end>").input_ids == before("<a> x<end>").input_ids
    assert adopted.eos_token_id == size + 1


def test_limits_and_dropout_are_switched_off_and_turn_marks_made_special(cwd):
    original, text = llama_2_style(), speeches()[0] + "<|im_end|>"
    expected = original.encode(text).ids
    original.add_tokens([AddedToken("<|im_end|>", special=False)])
    original.enable_truncation(8)
    original.model.dropout = 0.5
    adopt(cwd, original, eos_token="</s>", chat_template="{{ '<|im_end|>' }}")
    adopted = load(cwd / "adopted")
    adopted.encode_special_tokens = True
    assert adopted.encode(text).ids == expected


def test_the_end_token_may_be_named_only_by_the_model(cwd):
    folder = publish(cwd / "published", llama_2_style())
    with pytest.raises(UserError, match="names no end token"):
        build.adopt(folder, cwd / "out")
    (folder / "config.json").write_text(json.dumps({"eos_token_id": [2, 0]}))
    build.adopt(folder, cwd / "out")
    assert files.read_json(cwd / "out/tokenizer_config.json")["eos_token"] == "</s>"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", None, r"has no tokenizer\.json"),
        ("tokenizer.json", "version https://git-lfs", "is not a tokenizer"),
        ("tokenizer_config.json", "{", "is not valid JSON"),
        ("tokenizer_config.json", "[]", "must hold a JSON object"),
    ],
)
def test_a_broken_folder_is_refused_in_words(cwd, name, content, message):
    path = publish(cwd / "published", llama_2_style(), eos_token="</s>") / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(UserError, match=message):
        build.adopt(path.parent, cwd / "out")
