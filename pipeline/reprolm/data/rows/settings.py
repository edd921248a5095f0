"""Settings that shape a row, which the data stages, training and eval must agree on."""

from typing import Annotated

from pydantic import Field

from reprolm.core.marks import ReplacedBy, Through
from reprolm.core.params import Positive, Settings


class ModelLength(Settings):
    # A run's identity also has the length of its rows, so this counts with model.init_from too.
    length: Annotated[Positive, Field(ge=2), ReplacedBy("model.start")] = 256
    """Tokens in a training sequence."""


class DocumentMasks(Settings):
    document_masks: Annotated[bool, Through("masks")] = False
    """Keep the documents of a packed sequence from seeing each other."""
