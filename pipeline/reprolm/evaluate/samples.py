"""Text that a model writes, for people to read."""

from reprolm.data.filter.masks import masked_strings
from reprolm.evaluate.models import Model
from reprolm.evaluate.settings import EvalSettings
from reprolm.model.sampling import Request, Sampling, sample
from reprolm.model.transformers_loading import stop_tokens

_AT_ONCE = 8


def write_samples(model: Model, settings: EvalSettings) -> list[dict[str, str]]:
    """Answer the chat prompts if the model has a chat template, or else continue plain ones."""
    tokenizer, stops = model.tokenizer, stop_tokens(model.tokenizer)
    if chats := tokenizer.chat_template:
        prompts, how = settings.chat_prompts, Sampling(vocabulary=len(tokenizer))
        options = {"add_generation_prompt": True, "return_dict": False}
        turns = ([{"role": "user", "content": prompt}] for prompt in prompts)
        encoded = [tokenizer.apply_chat_template(each, **options) for each in turns]
    else:
        prompts, how = settings.prompts, Sampling(0.7, top_k=40, vocabulary=len(tokenizer))
        encoded = [tokenizer.encode(prompt) or [tokenizer.eos_token_id] for prompt in prompts]
    requests = [Request(ids, settings.sample_tokens, lambda a: a[-1] in stops) for ids in encoded]
    texts = [
        ("" if chats else prompt) + tokenizer.decode(answer.ids, skip_special_tokens=True)
        for prompt, answer in zip(
            prompts, sample(model.network, requests, how, _AT_ONCE), strict=True
        )
    ]
    # Whatever filter.mask says: samples go to git, and a model may recite what it learnt elsewhere.
    prompts, texts = (masked_strings(each, ["emails", "keys"]) for each in (prompts, texts))
    return [
        {"phase": model.name, "prompt": prompt, "text": text}
        for prompt, text in zip(prompts, texts, strict=True)
    ]
