"""The sft and align stages on a user's file, and their losses against TRL's on the same batch."""

import json
import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from reprolm.core import files
from reprolm.train.loop import checkpoint
from reprolm.train.loop.runs import Run, read_log

pytestmark = pytest.mark.slow
ROWS = [
    ("Who are you?", "A small model.", "The President of the United States, of course."),
    ("你好", "你好！很高兴见到你。", "No."),
    ("Name a river.", "The Ohio, which joins the Mississippi.", "Boston."),
    ("Thank you.", "You are welcome.", "Go away, and do not come back."),
]


def whole_file_in_each_step(workspace, phase, stage, records):
    """Train two steps, each on all of the records."""
    (workspace.path / "mine.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    fixed = ["steps=2", "epochs=null", "val_share=0", "precision=fp32", "compile=none", "lr=3e-3"]
    fixed += ["log_every=1", "checkpoint_every=1", "micro_batch=1", "sources=[mine]"]
    workspace.use("sources.mine.path=mine.jsonl", *(f"{phase}.{setting}" for setting in fixed))
    workspace.repro(stage)
    manifest = files.read_json(workspace.path / f"data/chat/{phase}/manifest.json")
    rows = sum(manifest["splits"]["train"]["mine"].values())
    assert rows < len(records), "nothing was packed"
    workspace.use(f"{phase}.batch={rows}")
    workspace.stage(phase)
    (first,) = workspace.path.glob(f".reprolm/{phase}/*/*/step-000001")
    return Run(first.parent)


def their_loss(kind, config, model, folder, replies, tmp_path, **extra):
    from datasets import Dataset

    # TRL ends each reply with the end token, as our template does.
    tokenizer = AutoTokenizer.from_pretrained(folder, eos_token="<|im_end|>")
    turns = ([{"role": "user", "content": row[0]}] for row in ROWS)
    prompts = [
        tokenizer.apply_chat_template(t, tokenize=False, add_generation_prompt=True) for t in turns
    ]
    columns = {name: [row[index] for row in ROWS] for index, name in enumerate(replies, 1)}
    arguments = config(
        str(tmp_path / "trl"),
        use_cpu=True,
        bf16=False,
        report_to="none",
        gradient_checkpointing=False,
    )
    data = Dataset.from_dict({"prompt": prompts, **columns})
    trainer = kind(model, args=arguments, train_dataset=data, processing_class=tokenizer, **extra)
    return trainer.compute_loss(
        trainer.model, trainer.data_collator(list(trainer.train_dataset))
    ).item()


def test_sft_loss_equals_trls(workspace, tmp_path):
    from trl import SFTConfig, SFTTrainer

    records = [{"prompt": prompt, "completion": reply} for prompt, reply, _ in ROWS]
    run = whole_file_in_each_step(workspace, "sft", "chat", records)
    model = AutoModelForCausalLM.from_pretrained(workspace.path / "models/pretrain")
    expected = their_loss(
        SFTTrainer, SFTConfig, model, workspace.path / "models/sft", ["completion"], tmp_path
    )
    assert read_log(run.log)[0]["loss"] == pytest.approx(expected, abs=1e-4)


def test_model_that_has_learnt_its_replies_gives_them_and_stops(workspace):
    lines = (
        json.dumps({"prompt": prompt, "completion": reply}) + "\n" for prompt, reply, _ in ROWS
    )
    (workspace.path / "mine.jsonl").write_text("".join(lines))
    settings = ("sources=[mine]", "val_share=0", "steps=400", "batch=1", "lr=3e-3", "schedule=wsd")
    workspace.use("sources.mine.path=mine.jsonl", *(f"sft.{setting}" for setting in settings))
    workspace.repro("export")
    prompt, reply, _ = ROWS[1]
    assert workspace.run("reprolm", "chat", "--temperature=0", "--prompt", prompt).strip() == reply


def test_dpo_starts_at_ln_2_and_then_equals_trls(workspace, tmp_path):
    from trl import DPOConfig, DPOTrainer

    records = [dict(zip(("prompt", "chosen", "rejected"), row, strict=True)) for row in ROWS]
    run = whole_file_in_each_step(workspace, "align", "pairs", records)
    folder = workspace.path / "models/sft"
    policy, reference = (AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    after_one_step = checkpoint.weights_in(run.checkpoint(1))
    with torch.no_grad():
        for name, weight in policy.named_parameters():
            weight.copy_(after_one_step(name))
    expected = their_loss(
        DPOTrainer, DPOConfig, policy, folder, ["chosen", "rejected"], tmp_path, ref_model=reference
    )
    first, second = (entry["loss"] for entry in read_log(run.log))
    assert first == pytest.approx(math.log(2), abs=1e-6)
    assert second == pytest.approx(expected, abs=1e-4) and second < first - 0.01
