"""Where text comes from, and how to read it."""

import codecs
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from reprolm.core import credentials
from reprolm.core.params import Positive, Settings, Share

# The keys that say where a source is. A source has exactly one.
PLACES = ("path", "package", "url", "huggingface", "modelscope", "lm_eval")

# No tokenizer exists while a source is fetched, so `max_tokens` counts UTF-8 bytes.
BYTES_A_TOKEN = 4

_LATER = ("extractor", "at_least", "at_most")

# The keys that make sense only beside some of those.
_NEEDS = {
    "files": ("package", "huggingface", "modelscope"),
    "config": ("huggingface",),
    "split": ("huggingface",),
    "revision": ("huggingface", "modelscope", "url"),
    "validation": ("path", "package", "url", "huggingface", "modelscope"),
}


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


_Format = Literal["json", "csv", "parquet", "arrow", "html", "warc", "text", "paragraphs", "lines"]
Word = Annotated[str, Field(min_length=1)]
Words = Annotated[list[Word], BeforeValidator(_listed), Field(min_length=1)]
Conditions = dict[str, Annotated[list[str | bool | int | float | None], BeforeValidator(_listed)]]


class SourceSettings(Settings):
    path: Words | None = None
    """A local file, folder or glob, or a list of them."""
    package: Word | None = None
    """An installed Python package that ships the files."""
    url: Words | None = None
    """An HTTP or fsspec URL, or a list of them. env:NAME stands for a secret URL or query."""
    huggingface: Word | None = None
    """A dataset on the Hugging Face Hub, as OWNER/NAME."""
    modelscope: Word | None = None
    """A dataset on ModelScope, as OWNER/NAME."""
    lm_eval: Word | None = None
    """An lm-eval task or group; only for protected text."""
    files: Words | None = None
    """The files, folders or globs to read in the package or the dataset."""
    config: Word | None = None
    """The Hugging Face config; null is the default one."""
    split: Word | None = None
    """The Hugging Face split; null is train, or the only one."""
    revision: Word | None = None
    """The dataset's commit, tag or branch. For a URL, a label: change it to fetch again."""
    validation: Words | None = None
    """The source's own validation data: a split, or else files named as its others are."""
    format: _Format | None = None
    """How to read every file; null goes by its name and content. text is one document a file."""
    extractor: Literal["exact", "fast"] = "exact"
    """What finds a page's article: exact is trafilatura, and fast is resiliparse."""
    rules: Annotated[list[Word], BeforeValidator(_listed)] | None = None
    """For the filter: web, code, or your own as FILE.py:FUNCTION. null gives pages web."""
    encoding: Word | None = None
    """The encoding of files with no byte order mark, such as gb18030; null is UTF-8."""
    text: Words | None = None
    """The text column, when it is not obvious; several are joined by blank lines."""
    rename: dict[Word, Word | None] = {}
    """For chats in another layout: our name for a column, key or role, or null to ignore it."""
    blobs: Word | None = None
    """For rows with a blob_id in place of text: the s3:// folder of the gzipped blobs."""
    where: Conditions = {}
    """Keep only the rows in which each of these columns has one of its values."""
    exclude: Conditions = {}
    """Leave out the rows in which any of these columns has one of its values."""
    at_least: dict[str, float] = {}
    """Keep only the rows in which each of these columns has this number or more."""
    at_most: dict[str, float] = {}
    """Keep only the rows in which each of these columns has this number or less."""
    license: Word | None = None
    """The source's licence, as an SPDX id where it has one."""
    license_column: Word | None = None
    """The column with each row's own licence."""
    max_docs: Positive | None = None
    """Stop after this many documents; null reads all."""
    max_tokens: Positive | None = None
    """Stop fetching after this many tokens, counted as 4 bytes each; null reads all."""
    max_bad_share: Share = 0.01
    """The download fails when more than this share of the rows cannot be read."""

    @field_validator(*PLACES, "files", "config", "split", "revision", "validation", "blobs")
    @classmethod
    def _no_secret(cls, given: str | list[str] | None, field: ValidationInfo) -> object:
        words = given if isinstance(given, list) else [given or ""]
        for number, word in enumerate(words, 1):
            if credentials.holds_secret(word):
                remedy = (
                    "Leave it out, and export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                    if field.field_name == "blobs"
                    else "Export the URL as a variable, such as MY_URL, and give env:MY_URL as "
                    "the URL."
                )
                raise ValueError(
                    f"{f'entry {number}' if len(words) > 1 else 'it'} holds a password, a token, "
                    f"a signature or a share link, which git and MLflow would keep. {remedy}"
                )
        return given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(name or "utf-8").name)
        except LookupError:
            raise ValueError(f"{name} is not an encoding. Try gb18030 or cp1252.") from None
        return name

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        places = [key for key in PLACES if getattr(self, key)]
        if len(places) > 1:
            raise ValueError(f"has both {places[0]} and {places[1]}. Keep one.")
        # With no place, the entry adjusts the catalogue's, and is checked again once merged.
        for key, allowed in _NEEDS.items():
            if places and getattr(self, key) and places[0] not in allowed:
                raise ValueError(f"{key} goes with {' or '.join(allowed)}, not with {places[0]}.")
        if self.files and (self.config or self.split):
            raise ValueError("choose by files, or by config and split, but not both.")
        if (self.package or self.modelscope) and not self.files:
            raise ValueError(f"{places[0]} needs files, such as data/*.jsonl.")
        if self.blobs and (self.text or not self.blobs.startswith("s3://")):
            raise ValueError("blobs must be an s3:// URL, and takes the place of text.")
        for url in [*self.url, *(self.validation or [])] if self.url else []:
            if len(re.findall(r"\benv:(?!\d+/)", url)) > len(credentials.variables(url)):
                raise ValueError(
                    "env:NAME stands for a whole URL, its query or a value in the query, and NAME "
                    "has only letters, digits and _."
                )
            if "://" not in url and not credentials.is_reference(url):
                shown = credentials.stripped(f"http://{url}").removeprefix("http://")
                raise ValueError(
                    f"{shown} is not a URL. Start it with https://, or give it as path."
                )
        return self

    def for_download(self, *without: str) -> dict[str, Any]:
        """What names a download's unfinished work. Keys from after 0.1 count only when set."""
        unset = (
            key for key in _LATER if getattr(self, key) == type(self).model_fields[key].default
        )
        return self.model_dump(exclude={"rules", *without, *unset})

    @property
    def place(self) -> str | None:
        """Which of `PLACES` is set."""
        return next((key for key in PLACES if getattr(self, key)), None)
