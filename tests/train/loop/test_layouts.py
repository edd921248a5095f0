"""Every layout against plain single-process PyTorch, with clipping and accumulation on."""

import pytest
import torch

from reprolm.train.loop import checkpoint
from tests.train.cases import MOE, make_job, plain_training
from tests.train.running import (
    Task,
    assert_resumed_bit_for_bit,
    history,
    new_run,
    run_all,
    train,
    whole_and_resumed,
)

UNTIED, BIASED, NORMED = {"tied": False}, {"family": "qwen2"}, {"family": "qwen3"}
ALONE = {
    "tied": {},
    "one pass": {"micro_batch": 8},
    "a row a pass": {"micro_batch": 1, "chats": True},
    "untied, no clipping": {"model": UNTIED, "clip": None},
    "qwen2 recomputed": {"model": BIASED, "recompute": True},
    "qwen3": {"model": NORMED},
    "experts": {"model": MOE},
    "muon": {"optimizer": "muon"},
    "lora": {"lora": True, "chats": True},
    "lora and embeddings": {"lora": "embeddings", "chats": True},
    "dpo": {"dpo": True, "padding": 1},
    "taught": {"taught": True},
    "experts, a short last batch": {"model": MOE | {"balance_weight": 1.0}, "padding": 5},
}


def zero(stage):
    return {"engine": "deepspeed", "ranks": 2, "zero": stage}


DDP, FSDP = {"ranks": 2}, {"ranks": 2, "zero": 3}
TP, PP = {"ranks": 2, "tp": 2}, {"ranks": 2, "pp": 2}
TP_FSDP, PP_FSDP = {"ranks": 4, "tp": 2, "zero": 3}, {"ranks": 4, "pp": 2, "zero": 3}
TP_PP, ALL_THREE = {"ranks": 4, "tp": 2, "pp": 2}, {"ranks": 8, "tp": 2, "pp": 2, "zero": 3}
TOGETHER = {
    "ddp chats": {"parallel": DDP, "chats": True},
    "fsdp taught": {"parallel": FSDP, "taught": True, "chats": True},
    "tp taught": {"parallel": TP, "taught": True},
    "pp taught": {"parallel": PP, "taught": True},
    "zero3 taught": {"parallel": zero(3), "taught": True},
    "ddp experts": {"parallel": DDP, "model": MOE},
    "ddp muon": {"parallel": DDP, "optimizer": "muon"},
    "ddp dpo lora": {"parallel": DDP, "dpo": True, "lora": True},
    "fsdp chats": {"parallel": FSDP, "chats": True, "recompute": True},
    "fsdp experts": {"parallel": FSDP, "model": MOE | UNTIED},
    "fsdp compiled": {"parallel": FSDP, "compile": "default", "recompute": True},
    "fsdp muon": {"parallel": FSDP, "optimizer": "muon"},
    "fsdp dpo lora": {"parallel": FSDP, "dpo": True, "lora": "embeddings"},
    "tp qwen2": {"parallel": TP, "model": BIASED, "chats": True},
    "tp qwen3 muon": {"parallel": TP, "model": NORMED, "optimizer": "muon"},
    "tp compiled": {"parallel": TP, "compile": "default", "recompute": True},
    "tp dpo": {"parallel": TP, "dpo": True},
    "pp tied": {"parallel": PP, "chats": True, "recompute": True},
    "pp experts": {"parallel": PP, "model": MOE | UNTIED},
    "pp dpo lora": {"parallel": PP, "dpo": True, "lora": True},
    "zero1 chats": {"parallel": zero(1), "chats": True},
    "zero1 no clipping": {"parallel": zero(1), "model": UNTIED, "clip": None},
    "zero2 chats": {"parallel": zero(2), "chats": True},
    "zero2 experts": {"parallel": zero(2), "model": MOE},
    "zero2 dpo lora": {"parallel": zero(2), "dpo": True, "lora": True},
    "zero3 chats": {"parallel": zero(3), "chats": True, "recompute": True},
    "zero3 experts": {"parallel": zero(3), "model": MOE | UNTIED},
    "zero3 dpo lora": {"parallel": zero(3), "dpo": True, "lora": "embeddings"},
    "ddp on four": {"parallel": {"ranks": 4}, "micro_batch": 1},
    "tp fsdp": {"parallel": TP_FSDP, "model": NORMED, "chats": True},
    "tp fsdp muon": {"parallel": TP_FSDP, "optimizer": "muon"},
    "pp fsdp": {"parallel": PP_FSDP, "chats": True},
    "pp fsdp dpo": {"parallel": PP_FSDP, "dpo": True, "model": UNTIED},
    "tp pp muon": {"parallel": TP_PP, "optimizer": "muon"},
    "tp pp fsdp": {"parallel": ALL_THREE, "model": NORMED, "chats": True},
}
# Stopped under the first layout after two steps, and finished under the second.
MOVES = {
    "zero2 to fsdp": (zero(2), FSDP),
    "pp to zero3": (PP, zero(3)),
    "zero3 to tp fsdp": (zero(3), TP_FSDP),
    "tp pp to one process": (TP_PP, {}),
}
HALF = {"ddp": DDP, "fsdp": FSDP, "tp": TP, "pp": PP} | {f"zero{n}": zero(n) for n in (1, 2, 3)}


def assert_matches_plain_pytorch(run, job, tolerance=1e-4):
    tolerance = 2e-3 if job.phase.optimizer == "muon" else tolerance
    expected = plain_training(job)
    assert job.phase.clip is None or max(expected[1::2]) > job.phase.clip, "clipping never acts"
    assert history(run) == pytest.approx(expected, rel=tolerance, abs=0)


def job_of(case):
    """Under a layout, the last batch has 3 rows of 8, so some passes and ranks have only blanks."""
    # DPO's gradient is small.
    clip = {"clip": 0.01} if case.get("dpo") or case.get("lora") else {}
    return make_job(**clip | {"padding": 5 * ("parallel" in case)} | case)


@pytest.mark.parametrize("name", ALONE)
def test_one_process_matches_plain_pytorch(name, tmp_path):
    job = job_of(ALONE[name])
    assert_matches_plain_pytorch(train(job, tmp_path / "run"), job)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, request):
    """All the selected cases, in one launch for each number of ranks."""
    items = (item for item in request.session.items if "runs" in item.fixturenames)
    selected = {item.callspec.params.get("name") for item in items if hasattr(item, "callspec")}
    folder, tasks = tmp_path_factory.mktemp("layouts"), []

    def add(name, job, stop_at=None):
        if name.removesuffix(" bf16") in selected:
            tasks.append(Task(job, new_run(folder / name, job), stop_at))

    for name in (name for name in TOGETHER if name in selected):
        tasks += whole_and_resumed(
            job_of(TOGETHER[name]), folder / name, folder / f"{name} resumed"
        )
    for name, (first, second) in MOVES.items():
        add(name, make_job(parallel=first), stop_at=2)
        add(name, make_job(parallel=second))
    for name, layout in HALF.items():
        add(f"{name} bf16", make_job(parallel=layout, precision="bf16"))
    for ranks in (2, 4, 8, 1):
        if group := [task for task in tasks if task.job.parallel.ranks == ranks]:
            run_all(group)
    return {task.run.folder.name: task.run for task in tasks}


@pytest.mark.slow
@pytest.mark.parametrize("name", TOGETHER)
def test_layout_matches_plain_pytorch(name, runs):
    assert_matches_plain_pytorch(runs[name], job_of(TOGETHER[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", TOGETHER)
def test_layout_resumes_bit_for_bit(name, runs):
    assert_resumed_bit_for_bit(runs[name], runs[f"{name} resumed"])


@pytest.mark.slow
@pytest.mark.parametrize("name", MOVES)
def test_resume_under_another_layout_stays_on_course(name, runs):
    assert runs[name].steps() == [2, 4]
    assert_matches_plain_pytorch(runs[name], make_job())


@pytest.mark.slow
@pytest.mark.parametrize("name", HALF)
def test_bf16_follows_fp32_and_keeps_fp32_master_weights(name, runs):
    run = runs[f"{name} bf16"]
    assert_matches_plain_pytorch(run, make_job(), tolerance=2e-2)
    weight = checkpoint.weights_in(run.checkpoint(4))("model.layers.0.mlp.up_proj.weight")
    assert not torch.equal(weight, weight.bfloat16().float())
