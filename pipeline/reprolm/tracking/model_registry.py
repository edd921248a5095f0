"""MLflow's model registry, in the store that holds the runs."""

from pathlib import Path
from typing import Any

from reprolm.tracking import mlflow_runs, restoring

_CHECKSUM = "reprolm.provenance"


class Registry:
    """Registers an exported model as a version that links to the run that trained it."""

    def __init__(self) -> None:
        self.client, self._experiment = mlflow_runs.connect()

    def find_run(self, key: str) -> Any:
        """Return the run with this key, or None. It may be in any experiment of the store."""
        experiments = [each.experiment_id for each in self.client.search_experiments()]
        return next(
            iter(self.client.search_runs(experiments, f"tags.`{mlflow_runs.KEY}` = '{key}'")), None
        )

    def restore_run(self, stage: str, record: dict[str, Any]) -> Any:
        """Create a run from a stage's record, for a model that was trained elsewhere."""
        restoring.restore({stage: record}, {}, record["settings"])
        return self.find_run(record["run"])

    def add(
        self,
        name: str,
        folders: list[Path],
        checksum: str,
        run: Any,
        tags: dict[str, str],
        summary: str,
    ) -> Any:
        """Return the version of `name` with this checksum, registering it if there is none."""
        for version in self.client.search_model_versions(f"name = '{name}'"):
            if version.tags.get(_CHECKSUM) == checksum:
                return version
        # A copy, since the next `dvc repro` replaces the folders. One run may have several exports.
        place = f"export-{checksum[:12]}"
        for folder in folders:
            self.client.log_artifacts(run.info.run_id, str(folder), f"{place}/{folder.name}")
        if not self.client.search_registered_models(f"name = '{name}'"):
            self.client.create_registered_model(name)
        return self.client.create_model_version(
            name,
            f"{run.info.artifact_uri}/{place}",
            run.info.run_id,
            tags={**tags, _CHECKSUM: checksum},
            description=summary[:5000] or None,
        )
