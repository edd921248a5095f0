"""The objective of each phase, for code that handles any phase: replay and the planner.

A stage script names its own objective instead, so that an edit of another's does not rerun it.
"""

from collections.abc import Callable, Mapping
from typing import Any

from reprolm.core import phases
from reprolm.train.loop.objective import NextToken, Objective
from reprolm.train.phases.distillation import taught
from reprolm.train.phases.grpo import Grpo
from reprolm.train.phases.preference import Preference

_OBJECTIVES: dict[phases.Phase, Callable[[Mapping[str, Any]], Objective]] = {
    phases.PRETRAIN: lambda settings: NextToken(settings.get("z_loss", 0.0)),
    phases.SFT: lambda settings: NextToken(),
    phases.ALIGN: lambda settings: Preference(settings["beta"]),
    phases.RL: Grpo.of,
}


def objective_of(phase: phases.Phase, settings: Mapping[str, Any]) -> Objective:
    """`settings` is the phase's section of `params.yaml`, or the identity of one of its runs."""
    objective: Any = _OBJECTIVES[phase](settings)
    return (
        taught(phase, settings["taught"]["weight"], objective)
        if "taught" in settings
        else objective
    )
