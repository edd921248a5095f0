"""Train a tokenizer on the clean corpus, or adopt a published one."""

from reprolm.core import paths
from reprolm.core.stage import Stage, run
from reprolm.data.rows.vocabulary import set_system_prompt
from reprolm.data.tokenize import build, clean
from reprolm.data.tokenize.settings import TokenizerParams
from reprolm.hub.published import TOKENIZER_FILES, fetch


def main(stage: Stage) -> None:
    settings = stage.settings(TokenizerParams)
    sources = clean.parts(paths.CLEAN, "train")
    if published := fetch(paths.TOKENIZER_SPEC, TOKENIZER_FILES):
        tokenizer = build.adopt(published, paths.TOKENIZER)
    else:
        tokenizer = build.train(sources, settings.tokenizer, paths.TOKENIZER)
    if settings.sft.system:
        set_system_prompt(paths.TOKENIZER, settings.sft.system)
    bytes_per_token = build.measure(tokenizer, sources)
    stage.record({"vocab_size": tokenizer.get_vocab_size(), "bytes_per_token": bytes_per_token})


if __name__ == "__main__":
    run(main)
