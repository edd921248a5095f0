import subprocess
import sys
from pathlib import Path

import pytest
import torch

from reprolm.core.errors import UserError
from reprolm.model.precision import choose_dtype
from reprolm.runtime import hardware
from tests.driver import ROOT, environment


@pytest.mark.parametrize(
    ("flags", "dtype"), [("avx2 avx512_bf16", torch.bfloat16), ("avx2", torch.float32)]
)
def test_auto_precision_is_bf16_only_where_the_processor_has_it(flags, dtype, monkeypatch):
    monkeypatch.setattr(Path, "read_text", lambda _: f"model name\t: A\nflags\t\t: fpu {flags}\n")
    assert choose_dtype("auto", torch.device("cpu")) == dtype


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_is_an_error_and_never_the_cpu():
    with pytest.raises(UserError, match="sees no GPU"):
        hardware.pick_device("cuda")


@pytest.mark.slow
def test_compiling_works_with_torch_in_a_path_with_a_space(cwd, tmp_path):
    (cwd / "torch").symlink_to(Path(torch.__file__).parent)
    script = (
        "import torch; from reprolm.model.precision import compiled; assert ' ' in torch.__file__;"
        "assert compiled(lambda x: x * x + 1, 'default', False)(torch.ones(3)).sum() == 6"
    )
    changes = {"PYTHONPATH": str(ROOT / "pipeline"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "c")}
    assert (
        subprocess.run([sys.executable, "-c", script], env=environment(**changes)).returncode == 0
    )
