"""Drop duplicates, protected text and junk from the raw corpus, and split what stays."""

from pathlib import Path

from reprolm.core import paths
from reprolm.core.files import read_json
from reprolm.core.stage import Stage, run
from reprolm.data.filter import protected_sources
from reprolm.data.filter.corpus import filter_corpus
from reprolm.data.filter.first_pass import Judges
from reprolm.data.filter.rule_sets import SourceRules
from reprolm.data.filter.settings import FilterParams
from reprolm.runtime.executor import Executor
from reprolm.runtime.reuse import reusing


def main(stage: Stage) -> None:
    params = stage.settings(FilterParams)
    settings, corpus = params.filter, _raw("corpus", read_json(paths.list_spec("corpus")))
    rules = {name: SourceRules(**own) for name, own in read_json(paths.RULES_SPEC).items()}
    judges = Judges(rules, _raw("good", settings.quality.good), _raw("bad", settings.quality.bad))
    folders = corpus, protected_sources.folders(settings.protected), paths.CLEAN, paths.DROPPED
    with reusing(stage) as reuse, stage.workdir() as work:
        executor = Executor(params.executor, reuse)
        stage.record(filter_corpus(*folders, settings, executor, work, params.trial, judges))


def _raw(role: str, names: list[str]) -> list[Path]:
    return [paths.RAW / role / name for name in names]


if __name__ == "__main__":
    run(main)
