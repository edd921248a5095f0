"""A stage declares all that it reads, and no more."""

import shutil
import subprocess
import sys

import pytest

from reprolm.config.pipeline import Params
from reprolm.core import params
from tests.driver import ROOT, environment
from tests.pipeline import declarations as found

STAGES = {name: entry for name, entry in found.stages(ROOT).items() if name != "resolve"}
EVERY_KEY = list(params.keys(Params))
DATA_STAGES = ("resolve", "download", "filter", "tokenizer", "tokenize", "chat", "pairs")
# What may change under a finished stage without making it stale.
HARMLESS = {"workers", "ray", "timeout_minutes", "peak_tflops", "val_every", "log_every"}
HARMLESS |= {"checkpoint_every", "checkpoint_minutes", "keep_last", "keep_every"}
HARMLESS |= {"gfx", "memory_gib", "environment", "prediction", "patience"}


@pytest.mark.parametrize("name", STAGES)
def test_stage_declares_the_folders_that_it_imports_from_and_no_others(name):
    assert found.undeclared_and_unread(ROOT, STAGES[name]) == (set(), set())


@pytest.mark.parametrize("name", STAGES)
def test_stage_declares_exactly_the_params_that_it_reads(name):
    entry = STAGES[name]
    assert found.params_declared(entry, EVERY_KEY) == found.params_read(ROOT, found.script(entry))
    untracked = found.params_declared({"meta": entry.get("meta", {})}, EVERY_KEY)
    assert {key.rpartition(".")[2] for key in untracked} <= HARMLESS
    tracked = found.params_declared({"params": entry.get("params", [])}, EVERY_KEY)
    tracked -= {
        "sft.val_every",
        "align.val_every",
        "rl.val_every",
    }  # They decide which step can be the best.
    assert not {key.rpartition(".")[2] for key in tracked} & HARMLESS


def test_an_import_hidden_in_a_function_is_found(tmp_path):
    for folder in ("stages", "pipeline"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (tmp_path / "pipeline/reprolm/data/rows/indexed.py").open("a") as module:
        module.write("\n\ndef later():\n    from reprolm.train.loop import mixture\n")
    undeclared, _ = found.undeclared_and_unread(tmp_path, STAGES["tokenize"])
    assert "pipeline/reprolm/train/loop/mixture.py" in undeclared


def test_stage_that_reads_an_undeclared_param_fails(workspace):
    graph = workspace.path / "dvc.yaml"
    graph.write_text(graph.read_text().replace("tokenizer.vocab_size, ", ""))
    output = workspace.stage("tokenizer", ok=False)
    assert "tokenizer reads tokenizer.vocab_size, which dvc.yaml does not declare" in output


@pytest.mark.parametrize("name", STAGES)
def test_params_reach_a_stage_only_through_its_settings(name):
    code = found.code_read(ROOT, found.script(STAGES[name]))
    assert not [path for path in code if "paths.PARAMS" in (ROOT / path).read_text()]


def test_data_stages_never_import_torch_and_others_not_before_their_variables_are_set():
    names = (*DATA_STAGES, "pretrain", "sft", "align", "prompts", "rl", "eval")
    imports = "".join(f"import stages.{name}; " for name in names)
    check = f"{imports}import sys; sys.exit('torch' in sys.modules)"
    code = environment(PYTHONPATH=str(ROOT / "pipeline"))
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT, env=code).returncode == 0


def test_every_package_imports_only_from_those_below_it():
    modules = [str(path.relative_to(ROOT)) for path in (ROOT / found.LIBRARY).glob("*/**/*.py")]
    assert {found.package(module) for module in modules} == set(found.LAYERS)
    upward = [
        (module, other)
        for module in modules
        for other in found.imports(ROOT, module)
        if found.LAYERS.index(found.package(other)) < found.LAYERS.index(found.package(module))
    ]
    assert upward == []


def test_only_commands_and_stage_scripts_call_the_doctor():
    callers = {
        found.package(module)
        for module in (str(p.relative_to(ROOT)) for p in (ROOT / found.LIBRARY).glob("*/**/*.py"))
        if "doctor" in map(found.package, found.imports(ROOT, module))
    }
    assert callers == {"cli", "study", "doctor"}
