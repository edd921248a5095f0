"""Settings of the pretrain stage."""

from typing import Annotated

from pydantic import Field

from reprolm.core.marks import HARMLESS, Added
from reprolm.core.params import Above0, Positive, Settings
from reprolm.data.rows.settings import DocumentMasks
from reprolm.model.settings import ModelShape
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from reprolm.train.loop.settings import PhaseSettings, Rate, Seed, TeacherWeight, Trial


class Prediction(Settings):
    val_bpb: Above0
    low: Above0
    high: Above0
    parameters: Positive
    tokens: Positive


class Pretraining(TeacherWeight, DocumentMasks, PhaseSettings):
    z_loss: Annotated[float, Field(ge=0), Added(0.0)] = 0.0
    """Weight of the squared log of softmax's denominator, which keeps logits small. Try 1e-4."""
    zero_init: Annotated[bool, Added(False)] = False
    """From scratch: start the layers' output projections at zero."""
    base_width: Annotated[Positive | None, Added(None)] = None
    """With muon: the width that lr was tuned at. Muon's rate falls with the root of the width."""
    prediction: Annotated[Prediction | None, HARMLESS] = None
    """What `reprolm study ladder` expects of this run, to show beside its result."""


class PretrainParams(Settings):
    lr: Rate
    seed: Seed
    trial: Trial
    model: ModelShape
    pretrain: Pretraining
    parallel: ParallelSettings
    hardware: HardwareSettings
