"""Give .venv the build of torch that its GPU needs. `make` runs this with .venv's Python.

A ROCm build is never replaced, be it in .venv or in the Python that .venv was made from.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "pipeline"))  # Not yet installed.
from reprolm.runtime import amd

VERSION, ROCM, OLDEST = "2.13.0", "10.0.0", (2, 10)
AMD_INDEX = "https://stable.repo.amd.com/rocm/whl-next/"
# It outlasts an install that a full disk or Ctrl-C cut short.
UNFINISHED = Path(sys.prefix, "torch.unfinished")
_PROBE = """
import importlib.util, json, pathlib, site, sys
if spec := importlib.util.find_spec("torch"):
    folder, facts = pathlib.Path(spec.origin).parent, {}
    exec((folder / "version.py").read_text(), facts)
    try:
        import torch
        fault, kernels = "", getattr(torch._C, "_cuda_getArchFlags", str)() or ""
    except Exception as error:
        fault, kernels = f"{type(error).__name__}: {error}", ""
    print("\\n" + json.dumps({
        "version": facts["__version__"], "rocm": bool(facts.get("hip")),
        "ascend": bool(importlib.util.find_spec("torch_npu")), "fault": fault, "kernels": kernels,
        "folders": [str(folder.parent), *site.getsitepackages()],
    }))
"""


@dataclass(frozen=True)
class Torch:
    version: str
    rocm: bool
    ascend: bool
    fault: str
    kernels: str
    folders: list[str]

    def flaw(self, targets: Iterable[str]) -> str | None:
        if self.fault:
            return f"does not import ({self.fault})"
        if tuple(map(int, re.findall(r"\d+", self.version)[:2])) < OLDEST:
            return f"is older than {OLDEST[0]}.{OLDEST[1]}"
        built = re.findall(r"gfx[\w-]+", self.kernels)
        # A generic target serves a whole family, whose members the list does not name.
        if built and "generic" not in self.kernels and not set(targets) <= set(built):
            return f"has kernels only for {', '.join(built)}"
        return None


def torch_of(python: str, unfinished: bool = False) -> Torch | None:
    """The torch that `python` imports. What an `unfinished` install left broken counts as none."""
    done = subprocess.run([python, "-c", _PROBE], capture_output=True, text=True)
    if done.returncode and not unfinished:
        sys.exit(f"error: {python} failed while it imported torch:\n{done.stderr.strip()}")
    if done.returncode or not done.stdout:
        return None
    found = Torch(**json.loads(done.stdout.splitlines()[-1]))
    return None if unfinished and found.fault else found


def pip(command: str, *words: str) -> bool:
    arguments = [command, "--disable-pip-version-check", *words]
    return subprocess.run([sys.executable, "-m", "pip", *arguments]).returncode == 0


def install(*words: str, size: str = "", remedy: str = "Name another build in TORCH.") -> None:
    print(f"Installing {words[0]}. {size}".strip(), flush=True)
    UNFINISHED.touch()
    if not pip("install", *words):
        sys.exit(f"error: pip could not install {words[0]}. {remedy}")


def borrow(torch: Torch) -> None:
    """--system-site-packages would not do: the Python of a rocm/pytorch image is a venv itself."""
    lines = (f"import site; site.addsitedir({name!r})\n" for name in dict.fromkeys(torch.folders))
    Path(sysconfig.get_path("purelib"), "base_torch.pth").write_text("".join(lines))


def provide(base: str, targets: list[str], named: str, index: str) -> None:
    own = torch_of(sys.executable, UNFINISHED.exists())
    if own and (own.rocm or own.ascend):
        if flaw := own.flaw(targets):
            sys.exit(f"error: torch {own.version} in .venv {flaw}. Mend it, or delete .venv.")
        print(f"Keeping torch {own.version}. For another build, delete .venv first.")
        return
    if named:
        return install(*shlex.split(named))
    if (theirs := torch_of(base)) and (theirs.rocm or theirs.ascend):
        if not (flaw := theirs.flaw(targets)):
            print(f"Using torch {theirs.version} from {theirs.folders[0]}.")
            # One in .venv would come first on the path.
            if own and not pip("uninstall", "--yes", "torch", "triton"):
                sys.exit(
                    f"error: pip could not take torch {own.version} out of .venv. Delete .venv."
                )
            return borrow(theirs)
        print(f"Leaving torch {theirs.version} in {theirs.folders[0]} unused, as it {flaw}.")
    if targets:
        build = f"torch[{','.join(f'device-{name}' for name in targets)}]=={VERSION}+rocm{ROCM}"
        install(
            *(build, "--index-url", index or AMD_INDEX),
            size="With ROCm, it is about 2 GB to download and 6 GB on disk.",
            remedy="Mend the cause above and run `make` again, or name a mirror in ROCM_INDEX or "
            "another build in TORCH. GPU=none trains on the CPU.",
        )
    elif not own:
        install(
            f"torch=={VERSION}", size="With CUDA, it is about 3 GB to download and 5 GB on disk."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--base", "--gpu", "--torch", "--index"):
        parser.add_argument(name, required=True)
    arguments = parser.parse_args()
    gpu = arguments.gpu
    if not re.fullmatch(r"auto|none|gfx[0-9a-f]+(,gfx[0-9a-f]+)*", gpu):
        sys.exit(
            f"error: GPU is {gpu!r}. Give auto, none or gfx targets: gfx90a for MI250, gfx942 for "
            "MI300X, gfx1201 for R9700."
        )
    targets = amd.targets() if gpu == "auto" else re.findall(r"gfx\w+", gpu)
    if gpu == "auto" and amd.only_built_in():
        print("The processor's built-in graphics count as no GPU; docs/hardware.md has more.")
    elif gpu == "auto" and not targets and amd.under_wsl():
        print(f"{amd.DXG} is WSL2's GPU, which does not say what it is. For an AMD card, name it:")
        print("    make GPU=gfx1201")
    provide(arguments.base, targets, arguments.torch, arguments.index)
    UNFINISHED.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
