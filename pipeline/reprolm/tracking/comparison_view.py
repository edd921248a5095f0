"""What MLflow shows of pipeline runs side by side: their names, a few figures, and their curves."""

import colorsys
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from reprolm.core.phases import PHASES

KIND, PIPELINE = "reprolm.kind", "pipeline"
_PHASE = f"({'|'.join(PHASES)})"
_CURVE = re.compile(rf"{_PHASE}\.(val_)?(loss|reward)")
_HEADLINE = re.compile(
    rf"{_PHASE}\.(loss|reward|val_(loss|bpb|bpb_predicted|margin|accuracy|reward)|tokens|tokens_per_second)"
    rf"|eval\.{_PHASE}\.(val_bpb|chat_loss|tasks\..+(?<!_stderr))"
)
_COLUMNS = (
    *("pretrain.val_bpb", "pretrain.val_bpb_predicted", "pretrain.val_loss"),
    *("sft.val_loss", "align.val_accuracy", "rl.val_reward"),
)
_MOST_CHANGES, _LONGEST_VALUE = 4, 30
Params = Mapping[str, str]


def is_curve(metric: str) -> bool:
    return bool(_CURVE.fullmatch(metric))


def is_headline(metric: str) -> bool:
    """Whether a stage's figure goes on its parent too. The stage's own run has them all."""
    return bool(_HEADLINE.fullmatch(metric))


def run_name(own: Params, earlier: Sequence[Params], experiment: str | None) -> str:
    """How a run differs from the first of its recipe, the latest change first.

    `earlier` has the params of the pipeline runs before it, newest first.
    """
    recipe = own.get("recipe") or "repro"
    alike = [params for params in earlier if params.get("recipe") == own.get("recipe")] or [own]
    changed = [key for key in own if alike[-1].get(key, "null") != own[key]]
    changed.sort(key=lambda key: alike[0].get(key) == own[key])
    words = [f"{key}={own[key][:_LONGEST_VALUE]}" for key in changed[:_MOST_CHANGES]]
    words += [f"and {len(changed) - _MOST_CHANGES} more"] * (len(changed) > _MOST_CHANGES)
    if not words:
        return experiment or recipe
    return " ".join(words) + f" ({experiment})" * bool(experiment)


def colour(number: int) -> dict[str, str]:
    """The tag that sets a run's colour. MLflow's own choice often gives neighbours the same."""
    rgb = colorsys.hsv_to_rgb((0.6 + number * 0.382) % 1, 0.8, 0.8)  # The golden angle.
    return {"mlflow.runColor": "#" + bytes(int(255 * part) for part in rgb).hex()}


def saved_view(runs: Sequence[Any]) -> str:
    """The state of MLflow's runs page for these pipeline runs, as its Share button stores one."""
    metrics = sorted({key for run in runs for key in run.data.metrics if is_headline(key)})
    keys = dict.fromkeys(key for run in runs for key in run.data.params)
    varied = [key for key in keys if len({run.data.params.get(key) for run in runs}) > 1]
    shown = [key for key in _COLUMNS if key in metrics]
    columns = [f"metrics.`{key}`" for key in shown[:_MOST_CHANGES]]
    columns += [f"params.`{key}`" for key in (varied or ["lr"])[:_MOST_CHANGES]]
    curves = (
        f"{phase}.{kind}"
        for phase in PHASES
        for kind in ("loss", "val_loss", "reward", "val_reward")
    )
    charts = [_chart(key, "LINE", "curves") for key in curves if key in metrics]
    charts += [_chart(key, "BAR", "results") for key in metrics if not is_curve(key)]
    sections = [
        {"uuid": name, "name": name.title(), "display": name == "curves", "isReordered": True}
        for name in ("curves", "results")
    ]
    state = {
        "searchFilter": f"tags.`{KIND}` = '{PIPELINE}'",
        "selectedColumns": columns,
        "compareRunCharts": charts,
        "compareRunSections": sections,
        "isAccordionReordered": True,
    }
    return json.dumps(state)


def _chart(metric: str, kind: str, section: str) -> dict[str, Any]:
    chart = {"uuid": metric, "type": kind, "metricKey": metric, "metricSectionId": section}
    axes = {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear", "range": {}}
    return chart | {"isGenerated": True} | (axes | {"lineSmoothness": 0} if kind == "LINE" else {})
