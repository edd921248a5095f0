"""Write the last trained model in the formats that others load, with its card and provenance."""

from reprolm.core import files, paths, phases
from reprolm.core.stage import Stage, run
from reprolm.export import writers
from reprolm.export.settings import ExportParams
from reprolm.provenance.record import account


def main(stage: Stage) -> None:
    settings = stage.settings(ExportParams).export
    account.require_resolved(stage)
    *earlier, last = (phase.model for phase in phases.trained())
    # An export that fails its check never appears.
    with files.atomic(paths.EXPORT) as out:
        stage.record(writers.export_all(last, paths.TOKENIZER, out, settings, *earlier[-1:]))
        account.write(out, stage)


if __name__ == "__main__":
    run(main, recorded=False)
