"""Filling the Hugging Face cache, for nodes with no internet."""

from reprolm.config.eval_specs import pin_models
from reprolm.evaluate.compatibility import check_model
from reprolm.evaluate.examples import Examples
from reprolm.evaluate.pinned import model_folder
from reprolm.evaluate.settings import EvalSettings


def prefetch(settings: EvalSettings) -> None:
    """Download the tasks' data, the baselines and the target. Eval then runs offline."""
    if settings.tasks or settings.target:
        Examples(settings, hub="need")
    for name in pin_models(settings):
        # Offline, the cache may hold the small files that resolve read, and no weights.
        check_model(name, model_folder(name))
