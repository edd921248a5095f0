"""A model's answers to HumanEval's problems, from text to tokens and back."""

from dataclasses import replace

from reprolm.core.errors import warn
from reprolm.core.progress import Progress
from reprolm.evaluate.humaneval import Problem
from reprolm.evaluate.models import Model
from reprolm.model.sampling import Request, Sampling, sample


class Prompt:
    """A problem encoded for one model and cut to its context, with the rule for when to stop."""

    def __init__(self, model: Model, problem: Problem, limit: int) -> None:
        self._problem, self._tokenizer = problem, model.tokenizer
        ends = model.network.generation_config.eos_token_id
        self._stops = {model.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        ids = model.tokenizer.encode(problem.prompt)
        kept = ids[-(model.context - min(limit, model.context // 2)) :]
        self.cut = len(ids) + limit > model.context
        """Whether the prompt, or the room for the answer, is shorter than was asked."""
        limit = min(limit, model.context - len(kept))
        self.request = Request(kept, limit, self._finished)

    def text(self, answer: list[int]) -> str:
        text = self._decode(answer)
        return text[: self._problem.end(text)]

    def _finished(self, answer: list[int]) -> bool:
        return answer[-1] in self._stops or self._problem.end(self._decode(answer[-8:])) is not None

    def _decode(self, answer: list[int]) -> str:
        # After the prompt's end, as some decoders drop a space from the start of a text.
        before, options = self.request.prompt[-8:], {"clean_up_tokenization_spaces": False}
        start, whole = (
            self._tokenizer.decode(ids, skip_special_tokens=True, **options)
            for ids in (before, before + answer)
        )
        return whole[len(start) :]


def prompts(model: Model, problems: list[Problem], limit: int) -> list[Prompt]:
    made = [Prompt(model, problem, limit) for problem in problems]
    if cut := sum(prompt.cut for prompt in made):
        warn(
            f"{model.name} has a context of {model.context:,} tokens, so {cut:,} of "
            f"{len(made):,} prompts lose their start, or room for their answer."
        )
    return made


def write(
    model: Model, asked: list[Prompt], samples: int, temperature: float, batch_tokens: int
) -> list[list[str]]:
    """Sample `samples` solutions for each prompt."""
    size = max(1, batch_tokens // max(len(prompt.request.prompt) for prompt in asked))
    group, solutions = max(1, size // samples), []
    with Progress(f"{model.name} writes code", len(asked), "problem") as progress:
        for first in range(0, len(asked), group):
            own = asked[first : first + group]
            requests = [
                replace(prompt.request, seed=f"{number}/{n}")
                for number, prompt in enumerate(own, first)
                for n in range(samples)
            ]
            answers = iter(sample(model.network, requests, Sampling(temperature), size))
            solutions += [[p.text(next(answers).ids) for _ in range(samples)] for p in own]
            progress.advance(len(own))
    return solutions
