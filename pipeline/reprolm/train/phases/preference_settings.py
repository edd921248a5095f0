"""Settings of the align stage."""

from reprolm.core.params import Above0
from reprolm.train.phases.finetune_settings import FineTuneParams, FineTuning


class Alignment(FineTuning):
    beta: Above0 = 0.1
    """DPO's beta: the higher, the closer the model stays to its reference."""


class AlignParams(FineTuneParams):
    align: Alignment
