"""How each phase trained and what came of it, in words, for the summary, report and card."""

from typing import Any

from reprolm.core import phases

_OBJECTIVES = {"pretrain": "next-token prediction", "sft": "supervised fine-tuning", "align": "DPO"}
_OBJECTIVES["rl"] = "GRPO"
_OPTIMIZERS = {"adamw": "AdamW", "muon": "Muon"}


def described(name: str, settings: dict[str, Any], figures: dict[str, Any]) -> dict[str, str]:
    """`settings` are those of the stage's record, nested as in `params.yaml`."""
    own = settings[name]
    return {
        "method": _method(name, own, figures),
        "settings": _settings(own, own.get("lr") or settings["lr"]),
        "result": _result(figures),
    }


def _method(name: str, own: dict[str, Any], figures: dict[str, Any]) -> str:
    words = [_OBJECTIVES.get(name, name)]
    words += [f"beta {own['beta']:g}"] if "beta" in own else []
    words += [f"z-loss {own['z_loss']:g}"] if own.get("z_loss") else []
    words += [f"{own['samples']} samples a prompt"] if "samples" in own else []
    if share := figures.get("teacher_weight"):
        words.append(f"{share:.0%} of the loss from a teacher")
    if rank := own.get("lora_rank"):
        targets = " ".join(own.get("lora_targets") or ["all linear maps"])
        words.append(
            f"LoRA of rank {rank} and alpha {own['lora_alpha'] or 2 * rank:g} on {targets}"
        )
        words += ["with the embedding and head"] * own["lora_embeddings"]
    elif phases.PHASES[name].chat:
        words.append("all weights")
    return ", ".join(words)


def _settings(own: dict[str, Any], lr: float) -> str:
    optimizer = _OPTIMIZERS.get(own["optimizer"], own["optimizer"])
    return f"{optimizer} at {lr:g}, {own['schedule']} schedule, batch {own['batch']:,}"


def _result(figures: dict[str, Any]) -> str:
    if "val_loss" not in figures:
        return "no held-out data"
    kind = "reward" if "val_reward" in figures else "loss"
    first = figures.get(f"val_{kind}_before")
    before = "" if first is None else f" from {first:.3f} to"
    words = [f"held-out {kind}{before} {figures[f'val_{kind}']:.3f}"]
    if "val_bpb_predicted" in figures:
        words.append(
            "{val_bpb:.4f} bits per byte where {val_bpb_predicted:.4f} was predicted "
            "({predicted_low:.4f} to {predicted_high:.4f})".format(**figures)
        )
    if "val_margin" in figures:
        words.append(f"margin {figures['val_margin']:.3g}, accuracy {figures['val_accuracy']:.1%}")
    if figures.get("best_step", figures["steps"]) != figures["steps"]:
        words.append(f"at step {figures['best_step']:,}, which was the best and is passed on")
    return ", ".join(words)
