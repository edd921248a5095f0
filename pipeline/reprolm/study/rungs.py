"""The settings of a run of any size and length, scaled from those of the workspace.

A ladder's rungs and its proposal follow the same rules, so its law is that of this recipe.
"""

import math
from functools import cache

from reprolm.config.sizing import at_depth
from reprolm.core.errors import UserError
from reprolm.study import cost
from reprolm.study.words import Values

# Repeats of a source lose their value with this constant, in epochs (Muennighoff et al., 2023).
_FADING = 15.4
_LEAST_STEPS = 10


class Family:
    """`values` are taken to be tuned for their own size and length."""

    def __init__(self, values: Values) -> None:
        if values["pretrain"]["steps"] == 0:
            raise UserError("this study is of pretraining, but pretrain.steps is 0.")
        self.values, self.own = values, cost.sizes(values)["pretrain"]
        self.size = cache(self._size)

    def _size(self, depth: int) -> cost.Size:
        return cost.sizes(at_depth(self.values, depth))["pretrain"]

    def run(self, depth: int, tokens: float, tuned_for: float | None = None) -> Values:
        """A run from scratch, with the batch and rate that suit `tuned_for` tokens, or its own."""
        values = at_depth(self.values, depth)
        own, parallel = values["pretrain"], values["parallel"]
        longer = (tuned_for or tokens) / self.own.tokens
        muon, unit = own["optimizer"] == "muon", parallel["ranks"] // parallel["tp"]
        # For Muon, nanochat's rules, with base_width. For AdamW, the Step Law (Li et al., 2025).
        batch = unit * _round(own["batch"] * longer ** (0.383 if muon else 0.571) / unit)
        larger = self.size(depth).parameters / self.own.parameters
        faster = (batch / own["batch"]) ** 0.5 if muon else larger**-0.713 * longer**0.307
        steps = round(tokens / (batch * values["model"]["length"]))
        if steps < _LEAST_STEPS:
            raise UserError(
                f"{tokens:,.0f} tokens are only {steps} steps at depth {depth}. Make the runs "
                "longer, or add a lower pretrain.batch."
            )
        length = {"steps": steps, "tokens": None, "epochs": None}
        fresh = {"batch": batch, "branch_from": None, "skip_steps": 0, "prediction": None}
        lr = float(f"{min(values['lr'] * faster, 0.1):.2g}")
        return values | {"lr": lr, "pretrain": own | length | fresh}


def _round(rows: float) -> int:
    """To a power of 2, or 3 times one. Micro-batches must divide it, and a prime would leave 1."""
    near = (factor << power for factor in (1, 3) for power in range(32))
    return min(near, key=lambda size: abs(math.log(size / rows)))


def tokens_of(values: Values) -> int:
    return values["pretrain"]["steps"] * values["pretrain"]["batch"] * values["model"]["length"]


def worth(tokens: float, sizes: dict[str, int], mix: dict[str, float] | None) -> float:
    """As how many fresh tokens a run counts, when it repeats some of its sources."""
    weights, total = mix or sizes, 0.0
    for name, size in sizes.items():
        drawn = tokens * weights[name] / sum(weights.values())
        repeats = max(drawn / size - 1, 0) if size else 0
        total += min(drawn, size) + size * _FADING * (1 - math.exp(-repeats / _FADING))
    return total


def source_sizes(tokenized: dict[str, dict[str, dict[str, int]]]) -> dict[str, int]:
    """Training tokens by source, from the metrics of `tokenize`."""
    return {name: own["train_tokens"] for name, own in tokenized["sources"].items()}
