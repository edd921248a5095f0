"""Settings of the filter stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from reprolm.core.params import Count, Name, Settings, Share
from reprolm.data.filter import languages
from reprolm.data.filter.limits import LIMITS
from reprolm.runtime.settings import ExecutorSettings


class QualitySettings(Settings):
    good: list[Name] = []
    """Sources of text to want more of. With bad, they train a classifier."""
    bad: list[Name] = []
    """Sources of text to want less of, such as the crawl itself."""
    keep: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Share of the documents that it keeps, of those that pass the rules."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.good) != bool(self.bad) or set(self.good) & set(self.bad):
            raise ValueError("{section}.good and {section}.bad each need sources of their own.")
        return self


class FilterSettings(Settings):
    min_chars: Count = 0
    """Shorter documents are dropped; 0 keeps all."""
    max_repetition: Share = 0.95
    """Largest share of a document's 5-word runs that may be repeats; 1 keeps all."""
    max_symbols: Share = 0.9
    """Largest share of punctuation and symbols among a document's characters; 1 keeps all."""
    limits: dict[Literal[*LIMITS], float | None] | None = None  # type: ignore[valid-type]
    """Other limits for the rules of web and code, such as {min_words: 20}; null turns one off."""
    languages: list[Annotated[str, Field(pattern="^[a-z]{2}$")]] = []
    """ISO 639-1 codes to keep; empty keeps all. Code and short texts always stay."""
    licenses: list[str] = []
    """Licences to keep, such as [MIT, Apache-2.0, unknown]; empty keeps all."""
    mask: list[Literal["emails", "keys"]] = ["emails", "keys"]
    """What to replace with a placeholder: any of emails, keys."""
    similarity: Annotated[float, Field(ge=0.5, le=1)] | None = 0.8
    """Jaccard similarity at which a document is a near duplicate; null drops only exact ones."""
    protected: list[Name] = []
    """Sources whose text must stay out of training."""
    benchmarks: list[Name] = []
    """The recipe's benchmarks. They are protected too, as are the tasks in eval.tasks."""
    quote_words: Annotated[int, Field(ge=13)] = 30
    """A quotation of this many protected words drops its document; 13 is the strictest."""
    remove: list[str] = []
    """Documents to drop with all their duplicates: ids or checksums from `reprolm trace`."""
    val_share: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """Share of the documents held out for validation."""
    quality: QualitySettings = QualitySettings()

    @field_validator("languages", mode="before")
    @classmethod
    def _known_languages(cls, codes: object) -> object:
        if not (codes and isinstance(codes, list)):
            return codes
        codes = ["no" if code is False else code for code in codes]  # As YAML 1.1 reads Norwegian.
        if unknown := [code for code in codes if code not in languages.known()]:
            raise ValueError(f"{unknown[0]} is no code that can be detected. Use such as en or zh.")
        return codes


class FilterParams(Settings):
    trial: bool
    filter: FilterSettings
    executor: ExecutorSettings
