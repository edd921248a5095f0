"""The model card: a README.md with the metadata that the Hugging Face Hub reads."""

import io
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from ruamel.yaml import YAML

from reprolm.provenance.record import public, tables

_TEMPLATE = Path(__file__).with_name("card.jinja")
_LIBRARIES = {"hf": "transformers", "gguf": "gguf", "adapter": "peft"}


def render(home: dict[str, Any], format: str, own_base: bool = False) -> str:
    """It holds no time, commit or run id, so the same inputs give the same card.

    With `own_base`, an adapter's folder also has the model that it adapts.
    """
    provenance, header = public.of(home), io.StringIO()
    YAML().dump(_metadata(provenance, format), header)
    jinja = Environment(
        undefined=StrictUndefined, finalize=_plain, trim_blocks=True, keep_trailing_newline=True
    )
    template = jinja.from_string(_TEMPLATE.read_text("utf-8"))
    facts = {"format": format, "own_base": own_base, "languages": tables.languages(provenance)}
    body = template.render(p=provenance, tables=tables, **facts)
    return f"---\n{header.getvalue()}---\n\n{body}"


def _metadata(provenance: dict[str, Any], format: str) -> dict[str, Any]:
    """The Hub refuses a local path as a base model or a dataset, and a licence that it lacks."""
    base = provenance["start"]["model"] or {}
    used = (source["source"] for source in provenance["sources"] if source["epochs"])
    index = _results(provenance)
    metadata = {
        "license": "unknown",  # Only its owner can choose one.
        "language": tables.languages(provenance),
        "library_name": _LIBRARIES.get(format),
        "pipeline_tag": "text-generation",
        "tags": ["reprolm"],
        "base_model": base["name"] if "commit" in base and "/" in base["name"] else None,
        "datasets": sorted({given["huggingface"] for given in used if "huggingface" in given}),
        "model-index": index and [{"name": tables.title(provenance), "results": index}],
    }
    return {key: value for key, value in metadata.items() if value}


def _results(provenance: dict[str, Any]) -> list[dict[str, Any]]:
    """Only the scores that are known to have no caveat, since the Hub shows them with none."""
    scores = provenance["scores"].get(provenance["phase"], {})
    if "caveats" not in scores or provenance["stale"] or tables.partial(provenance):
        return []
    results: dict[str, list[dict[str, Any]]] = {}
    for (task, metric), (value, _) in tables.task_scores(scores["tasks"]).items():
        results.setdefault(task, []).append({"type": metric, "value": value})
    return [
        {
            "task": {"type": "text-generation"},
            "dataset": {"name": task, "type": task},
            "metrics": metrics,
        }
        for task, metrics in results.items()
        if task not in scores["caveats"]
    ]


def _plain(value: object) -> str:
    """Names and licences come from strangers' cards, and must not become links, HTML or cells."""
    text = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
