"""Draw the export's provenance, the curves and the samples as one page."""

from reprolm.core import files, paths
from reprolm.core.errors import say
from reprolm.core.stage import Stage, run
from reprolm.provenance.record import artifacts
from reprolm.provenance.report import page


def main(stage: Stage) -> None:
    provenance = artifacts.read_provenance()
    files.write_text(paths.REPORT, page.render(provenance))
    stage.record({"warnings": len(provenance["warnings"])})
    say(f"report: open {paths.REPORT} in a browser")


if __name__ == "__main__":
    run(main, recorded=False)
