"""The weights under training as a transformers model, which can write with a KV cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from reprolm.model import architecture
from reprolm.train.loop.engine import Engine
from reprolm.train.loop.optimizer import whole


class Policy:
    def __init__(self, engine: Engine) -> None:
        self._engine, config = engine, engine.job.config
        self._model = architecture.skeleton(config).eval()
        rotary = type(self._model.model.rotary_emb)(config)
        self._model.model.rotary_emb = rotary.to(engine.world.device)
        self._empty = dict(self._model.named_parameters())

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Every rank must enter together. Weights that are whole and in its precision are shared.

        Others are gathered, merged or rounded into a copy, which is gone before the backward pass.
        """
        engine, lora = self._engine, self._engine.job.lora
        own = dict(engine.network.named_weights())

        def stored(name: str) -> Tensor:
            return whole(own[name].detach())

        weights = lora.merged(stored, own) if lora else stored
        with torch.no_grad():
            self._fill(lambda name: weights(name).to(engine.dtype))
        yield self._model
        self._fill(self._empty.__getitem__)

    def _fill(self, weights: Callable[[str], Tensor]) -> None:
        for name in self._empty:
            module, _, key = name.rpartition(".")
            setattr(self._model.get_submodule(module), key, nn.Parameter(weights(name), False))
        if self._model.config.tie_word_embeddings:
            self._model.lm_head.weight = self._model.model.embed_tokens.weight
