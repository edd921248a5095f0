"""lm-eval tasks as protected text: the files of the split that each is scored on.

Only the tasks' YAML is read. Their Python would import torch, and some of it runs generated code.
"""

from dataclasses import replace
from pathlib import Path

from reprolm.core.errors import UserError
from reprolm.core.params import suggest
from reprolm.data.sources.listing import File, Listing
from reprolm.data.sources.task_names import SUITES, expand, leaves


def find(name: str, task: str, work: Path) -> Listing:
    from lm_eval.tasks import TaskManager

    from reprolm.data.sources import huggingface_datasets

    index = TaskManager().task_index
    if task not in index and task not in SUITES:
        raise UserError(f"{name}: lm-eval has no task {task}. {suggest(task, list(index))}")
    datasets: dict[tuple[str, str | None], huggingface_datasets.Dataset] = {}
    found: dict[str, File] = {}
    for config in leaves({"task": expand([task])}, index):
        key, repo = f"lm-eval task {config.get('task', task)}", config.get("dataset_path")
        split = config.get("test_split") or config.get("validation_split")
        if not (repo and split) or repo in ("json", "csv") or config.get("custom_dataset"):
            raise UserError(
                f"{key} does not take its data from the Hub. Protect it as a source of your own."
            )
        options = config.get("dataset_kwargs") or {}
        pin = (repo, options.get("revision"))
        if pin not in datasets:
            datasets[pin] = huggingface_datasets.Dataset(key, *pin, work)
        choice = {key: options[key] for key in ("data_files", "data_dir") if key in options}
        splits = datasets[pin].splits(config.get("dataset_name"), **choice)
        # Of a slice such as test[:100], the whole split is protected.
        wanted = [part.partition("[")[0] for part in split.split("+")]
        for file in huggingface_datasets.of_splits(key, wanted, splits):
            found[f"{repo}/{file.name}"] = replace(file, name=f"{repo}/{file.name}")
    commits = sorted(f"{repo}@{dataset.commit}" for (repo, _), dataset in datasets.items())
    return Listing([found[name] for name in sorted(found)], " ".join(commits))
