import argparse
import copy
import json
import random
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
import torch
from scipy.stats import chisquare
from transformers import GPT2Config, MistralConfig

from reprolm.cli import speculate as command
from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.evaluate import solutions
from reprolm.evaluate.drafting import Draft, Passes, _verify, best_length, speculate
from reprolm.evaluate.humaneval import Problem
from reprolm.evaluate.models import Model
from reprolm.model.sampling import Request, Sampling, sample
from tests.evaluate import small

pytestmark = pytest.mark.usefixtures("cwd")
PROMPT = [1, 2, 3]


def bare(network):
    return Model("model", Path(), network, None)


def drafting(network, tokens):
    return Draft(bare(network), torch.ones(network.config.vocab_size, dtype=torch.bool), tokens)


def request(limit, seed=0, finished=lambda answer: False):
    return Request(PROMPT, limit, finished, seed)


def stock_greedy(network, limit):
    network.generation_config.eos_token_id = None
    ids = network.generate(torch.tensor([PROMPT]), max_new_tokens=limit)
    return ids[0, len(PROMPT) :].tolist()


def near(network, rows):
    """A draft that is often right, and knows only the first tokens."""
    draft = copy.deepcopy(network)
    draft.resize_token_embeddings(rows)
    for weight in draft.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    return draft


@pytest.mark.parametrize("shape", [{}, {"kind": MistralConfig, "sliding_window": 5}])
@pytest.mark.parametrize("tokens", [1, 4])
def test_greedy_answer_is_that_of_the_stock_target_whose_vocabulary_is_larger(shape, tokens):
    passes = Passes()
    for seed in range(1, 9):  # Some random models only repeat themselves.
        target = small.network(40, seed, **shape)
        if len(set(expected := stock_greedy(target, 40))) > 10 and max(expected) >= 32:
            break
    else:
        pytest.fail("no target wrote varied tokens, with some that the draft lacks")
    draft = drafting(near(target, 32), tokens)
    assert speculate(bare(target), draft, request(40), Sampling(), passes) == expected
    assert 0 < 40 - passes.target < passes.draft, "the draft was never right, or never wrong"


def test_the_target_goes_on_alone_past_the_drafts_context():
    target = small.network(40)
    draft = drafting(small.network(40, kind=GPT2Config, max_position_embeddings=8), 4)
    answer = speculate(bare(target), draft, request(20), Sampling(), Passes())
    assert answer == stock_greedy(target, 20)


@torch.inference_mode()
def chances(network, temperature):
    """Of every answer of three tokens, by the stock forward pass."""
    answers = torch.tensor(list(product(range(network.config.vocab_size), repeat=3)))
    ids = torch.cat([torch.tensor([PROMPT] * len(answers)), answers], 1)
    steps = (network(ids).logits[:, -4:-1].double() / temperature).softmax(-1)
    whole = steps.gather(2, answers[..., None]).prod(1)[:, 0]
    return dict(zip(map(tuple, answers.tolist()), whole.tolist(), strict=True))


def fit(answers, expected):
    """The p-value of a chi-squared test, with the rare answers in one cell."""
    counts, total = Counter(map(tuple, answers)), len(answers)
    common = [answer for answer, chance in expected.items() if chance * total >= 5]
    seen, due = [counts[a] for a in common], [expected[a] * total for a in common]
    return chisquare([*seen, total - sum(seen)], [*due, total - sum(due)]).pvalue


def test_sampling_keeps_the_targets_distribution():
    target, draft = small.network(5), drafting(small.network(4, seed=1), 2)
    how, passes = Sampling(0.8), Passes()
    answers = [speculate(bare(target), draft, request(3, n), how, passes) for n in range(500)]
    assert 0.1 < (1500 - passes.target) / passes.draft < 0.7
    assert fit(answers, chances(target, 0.8)) > 0.01
    assert fit(answers, chances(target, 1.2)) < 1e-4, "the test could not tell"


def test_the_rule_of_acceptance_is_exact():
    p, q = torch.tensor([[0.1, 0.5, 0.25, 0.15]] * 2), torch.tensor([[0.6, 0.1, 0.3]])
    chance = random.Random(0)
    proposals = chance.choices(range(3), q[0].tolist(), k=5000)
    counts = Counter(_verify([token], [q], p, chance)[0] for token in proposals)
    assert chisquare([counts[token] for token in range(4)], [500, 2500, 1250, 750]).pvalue > 0.01


def test_answers_written_side_by_side_keep_their_own_pasts_when_others_end():
    target = small.network(5)
    asked = [request(3, n, finished=lambda answer: answer[0] == 4) for n in range(4000)]
    answers = [answer.ids for answer in sample(target, asked, Sampling(0.8), 3000)]
    expected = Counter()
    for answer, chance in chances(target, 0.8).items():
        expected[answer[:1] if answer[0] == 4 else answer] += chance
    assert [4] in answers
    assert fit(answers, expected) > 0.01


@pytest.mark.parametrize(
    "shape", [{}, {"kind": GPT2Config}, {"kind": MistralConfig, "sliding_window": 5}]
)
def test_a_batch_of_unlike_prompts_is_greedy_as_transformers_and_seeded_as_alone(shape):
    network, chance = small.network(40, 2, **shape), random.Random(0)
    prompts = [chance.choices(range(40), k=size) for size in (1, 9, 4, 4, 12)]
    asked = [Request(prompts[n % 5], 5 + n, lambda a: a[-1] == 7, n) for n in range(9)]
    for own, answer in zip(asked, sample(network, asked, Sampling(), 6), strict=True):
        ids = torch.tensor([own.prompt])
        options = {"max_new_tokens": own.limit, "eos_token_id": 7, "pad_token_id": 7}
        stock = network.generate(ids, attention_mask=torch.ones_like(ids), **options)
        assert answer.ids == stock[0, len(own.prompt) :].tolist()
    together, alone = (sample(network, asked, Sampling(1.0), size) for size in (9, 1))
    assert [answer.ids for answer in together] == [answer.ids for answer in alone]
    assert together[0].ids != together[5].ids[:5]


def test_the_draft_is_longer_the_more_is_accepted_and_the_less_it_costs():
    flat, steep = [10] * 9, [10 + 5 * n for n in range(9)]
    # At one half: 1.5 / 11, 1.75 / 12, 1.875 / 13 tokens a second.
    assert [best_length(share, 1, flat) for share in (0.1, 0.5, 0.95)] == [1, 2, 8]
    assert best_length(0.5, 1, steep) == 1


def test_a_solution_ends_with_its_function_and_a_long_prompt_loses_its_start():
    model = small.saved("model", max_position_embeddings=32)
    text = "import math\n" * 9 + "def f(x):"
    prompt = solutions.Prompt(model, Problem(text, "check(f)"), 512)
    assert prompt.request.prompt == model.tokenizer.encode(text)[-16:]
    assert prompt.request.limit == 16
    ids = model.tokenizer.encode("\n    if x:\n        return '你'\nprint(f(1))")
    end = next(n for n in range(1, len(ids)) if prompt.request.finished(ids[:n]))
    assert prompt.text(ids[:end]) == "\n    if x:\n        return '你'"
    assert prompt.request.finished([model.tokenizer.eos_token_id])


def run(capsys, *words):
    small.write_rows("code.jsonl", [small.problem("same", "x"), small.problem("zero", "0")])
    command.add_arguments(parser := argparse.ArgumentParser())
    command.run(parser.parse_args(["--problems", "code.jsonl", "--max-tokens", "10", *words]))
    return capsys.readouterr().out


def test_a_model_as_its_own_draft_is_always_right(capsys):
    small.saved("one")
    figures = json.loads(run(capsys, "--draft", "one", "--target", "one", "--json"))
    assert (figures["speculative_acceptance"], figures["speculative_identical"]) == (1, 1)
    assert figures["target_tokens"] == figures["speculative_tokens"] == 20
    assert figures["draft_sha256"] == files.sha256(Path("one/model.safetensors"))
    assert "speculative_pass@1" not in figures


def test_each_model_has_its_own_precision_and_added_tokens(capsys):
    small.saved("draft", small.tokenizer(more=["<|im_start|>", "<|im_end|>"]))
    small.saved("target", small.tokenizer(more=[f"<fill{n}>" for n in range(16)]), seed=1)
    words = ["--draft", "draft", "--target", "target", "--draft-precision", "bf16", "--run-code"]
    lines = [" ".join(line.split()) for line in run(capsys, *words).splitlines()]
    assert lines[0].endswith("bf16 on cpu")
    assert lines[1].endswith("fp32 on cpu")
    assert lines[-2:] == ["share of equal answers - 1.000", "pass@1" + " 0.0000 +- 0.0000" * 2]


@pytest.mark.parametrize(
    ("words", "fault"),
    [({"speech": 1}, "tokens differ"), ({"more": map(str, range(1000, 1200))}, "there are 600")],
)
def test_tokenizers_that_do_not_fit_are_refused(capsys, words, fault):
    small.saved("draft")
    small.saved("target", small.tokenizer(**words))
    with pytest.raises(UserError, match=f"tokenizer of draft does not fit that of target.*{fault}"):
        run(capsys, "--draft", "draft", "--target", "target")
