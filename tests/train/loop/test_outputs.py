import subprocess
import sys

from reprolm.core import files, paths, phases
from tests.driver import ROOT, environment

SKIP = """
import sys
from unittest.mock import Mock
from stages import align, sft
for script in (sft, align):
    script.main(Mock())
sys.exit("torch" in sys.modules)
"""


def test_phases_without_data_are_skipped_without_importing_torch(first_release):
    for phase in (phases.SFT, phases.ALIGN):
        manifest = files.read_json(phase.data / files.MANIFEST)
        files.write_json(phase.data / files.MANIFEST, manifest | {"splits": {"train": {}}})
    code = environment(PYTHONPATH=f"{ROOT}:{ROOT / 'pipeline'}")
    subprocess.run([sys.executable, "-c", SKIP], env=code, check=True)
    assert phases.trained() == [phases.PRETRAIN]
    assert (paths.PLOTS / "align.csv").read_text() == "step,loss,lr,grad_norm\n"
