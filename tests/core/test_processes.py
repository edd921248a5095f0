import subprocess
import sys

from tests.driver import ROOT, environment

CHILD = """
from reprolm.core.processes import peak_bytes
b"x" * 50_000_000
print(peak_bytes())
"""


def test_peak_memory_counts_what_was_freed_and_nothing_of_the_parent():
    assert b"x" * 200_000_000
    code = environment(PYTHONPATH=str(ROOT / "pipeline"))
    assert 50e6 < int(subprocess.check_output([sys.executable, "-c", CHILD], env=code)) < 100e6
