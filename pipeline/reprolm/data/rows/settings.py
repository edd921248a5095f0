"""Settings that shape a row, which the data stages, training and eval must agree on."""

from typing import Annotated

from pydantic import Field

from reprolm.core.params import Positive, Settings


class ModelLength(Settings):
    length: Annotated[Positive, Field(ge=2)] = 256
    """Tokens in a training sequence."""


class DocumentMasks(Settings):
    document_masks: bool = False
    """Keep the documents of a packed sequence from seeing each other."""
