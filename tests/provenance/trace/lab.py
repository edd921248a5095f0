"""The stages' own code, run in this process on a small corpus, with every batch written down."""

import argparse
import json
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizers import Tokenizer

from reprolm.config.branches import forget_last, pin_branch
from reprolm.config.compose import defaults
from reprolm.core import files, params, paths
from reprolm.core.attempts import Attempts
from reprolm.core.journal import Journal
from reprolm.core.phases import PHASES
from reprolm.core.stage_code import Code
from reprolm.data.filter.corpus import filter_corpus
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.rows import token_rows
from reprolm.data.rows.layout import INPUTS, TARGETS
from reprolm.data.tokenize.shards import encode_corpus
from reprolm.doctor import preflight
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings
from reprolm.train.loop.engine import Engine
from reprolm.train.loop.phase import run_phase
from reprolm.train.phases import finetune, pretrain
from reprolm.train.phases.finetune_settings import SftParams
from reprolm.train.phases.objectives import objective_of
from reprolm.train.phases.preference_settings import AlignParams
from reprolm.train.phases.pretrain_settings import PretrainParams
from tests.data.filter.conftest import read_rows, write_source

LENGTH = 48
SHAPE = {"width": 16, "layers": 1, "heads": 2, "kv_heads": 1, "ffn": 16, "length": LENGTH}
PHASE = {"epochs": None, "batch": 4, "micro_batch": 2, "compile": "none", "val_tokens": 1}


def text(seed, length):
    """No stretch of a row's length comes twice, and some characters take several tokens."""
    rng = random.Random(seed)
    letters = "etaoinshrdlu" * 3 + "éß龘"
    return " ".join("".join(rng.choices(letters, k=5)) for _ in range(length))


def download(sources):
    for name, documents in sources.items():
        files.remove(paths.RAW / "corpus" / name)
        write_source(paths.RAW / "corpus" / name, documents, part_rows=5)
    files.write_json(paths.list_spec("corpus"), list(sources))


def run_filter(**settings):
    raw = [paths.RAW / "corpus" / name for name in files.read_json(paths.list_spec("corpus"))]
    chosen = FilterSettings(**{"val_share": 0.0, **settings})
    executor = Executor(ExecutorSettings(workers=1))
    with TemporaryDirectory(dir=".") as work:
        filter_corpus(raw, [], paths.CLEAN, paths.DROPPED, chosen, executor, Path(work))


def tokenize():
    token_rows._open.cache_clear()
    folders = paths.CLEAN, paths.RAW / "tokens", paths.TOKENIZER, paths.TOKENS
    with TemporaryDirectory(dir=".") as work:
        encode_corpus(*folders, Executor(ExecutorSettings(workers=1)), Path(work))


def train(name="pretrain", branch_from=None, stop_at=None, seed=0, **phase):
    """Returns each step's rows, as the engine got them. Steps count from 1."""
    values, batches, real_step = defaults(), {}, Engine.start
    values |= {"seed": seed, "lr": 1e-2, "hardware": {"device": "cpu", "peak_tflops": 1.0}}
    values["model"] |= SHAPE
    values[name] |= PHASE | phase
    if stop_at:  # Between log lines, a stop would take one more step.
        values[name]["log_every"] = 1
    kind = {"pretrain": PretrainParams, "sft": SftParams, "align": AlignParams}[name]
    settings = params.validate(kind, params.select(kind, values), name)
    journal = Journal(Path("journal.jsonl").absolute(), "test")
    stage = SimpleNamespace(
        code=Code("", {}),
        accepted_code=[],
        journal=journal,
        attempts=Attempts("test", time.time()),
        announce=print,
        record=print,
    )

    def step(engine, step, batch, lr):
        batches[step + 1] = batch.rows.numpy().copy()
        engine.world.stop_requested |= step + 1 == stop_at
        return real_step(engine, step, batch, lr)

    forget_last(PHASES[name])
    pin_branch(PHASES[name], branch_from and str(branch_from))
    files.remove(paths.MODELS / name)  # As DVC does.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "start", step)
        if name == "pretrain":
            files.write_json(paths.MODEL_SPEC, {"name": None})
            job, inputs = pretrain.plan(settings)
        else:
            objective = objective_of(PHASES[name], values[name])
            job, inputs = finetune.plan(PHASES[name], settings, objective)
        run_phase(stage, job, inputs, preflight)
    return batches


def tokenizer():
    return Tokenizer.from_file(str(paths.TOKENIZER / "tokenizer.json"))


class Corpus:
    """Whose tokens a row holds, found by searching for the row in what `tokenizers` encodes."""

    def __init__(self):
        encoder, self._owners, ids = tokenizer(), [], []
        for document in read_rows(paths.CLEAN / "train"):
            encoding = encoder.encode(document["text"])
            ids += [*encoding.ids, encoder.token_to_id("<|endoftext|>")]
            self._owners += [(document["id"], *span) for span in [*encoding.offsets, (0, 0)]]
        self._ids = "".join(map(chr, ids))

    def owners(self, row):
        """The document and characters of each of the row's tokens."""
        ids = "".join(map(chr, np.append(row[INPUTS], row[TARGETS, -1])))
        assert self._ids.count(ids) == 1
        return self._owners[self._ids.index(ids) :][: len(ids)]


def command(module, *words):
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    module.run(parser.parse_args(list(map(str, words))))


def said(capsys, module, *words):
    capsys.readouterr()
    command(module, *words)
    output = capsys.readouterr().out
    return json.loads(output) if "--json" in words else output
