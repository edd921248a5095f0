"""The rl-toy recipe, through DVC."""

import json

import pytest

from tests.driver import Workspace

pytestmark = pytest.mark.slow
REWARD = "def right(prompt, completion, answer):\n    return {}\n"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    words = "rl-toy", "rl.checkpoint_every=90", "rl.keep_last=2", "export.formats=[hf,onnx]"
    workspace = Workspace.create(tmp_path_factory.mktemp("rl") / "a toy", *words)
    (workspace.path / "rewards.py").write_text(REWARD.format("completion == answer"))
    workspace.use("rl.reward=rewards.py:right")
    workspace.repro()
    return workspace


def test_rewards_teach_the_toy_and_all_that_follows_says_so(toy):
    figures = toy.metrics("rl")
    assert figures["val_reward"] - figures["val_reward_before"] > 0.2
    told = "held-out reward from {val_reward_before:.3f} to {val_reward:.3f}".format(**figures)
    report = (toy.path / "metrics/report.html").read_text()
    assert told in report and "rl: reward" in report and "Largest of 3 8 1 5?" in report
    card = (toy.path / "models/export/onnx/README.md").read_text()
    assert told in card and "demo-digits" in card
    assert f"to {toy.metrics('export')['onnx']['val_loss']:.3f}" in card
    client, runs = toy.mlflow()
    (run,) = (run for run in runs if run.info.run_name == "rl")
    for key in ("reward", "length", "entropy", "no_signal"):
        assert len(client.get_metric_history(run.info.run_id, key)) == figures["steps"]


def test_a_prompt_is_traced_and_the_last_steps_replay_bit_for_bit(toy):
    question = (toy.path / "pipeline/conf/demo_digits.csv").read_text().splitlines()[1][:-2]
    traced = json.loads(toy.run("reprolm", "trace", "--json", "--text", question))
    assert "demo-digits/" in json.dumps(traced)
    assert "same bit for bit" in toy.run("reprolm", "verify", "--replay", "rl")


def test_an_edit_of_the_reward_reruns_only_rl_and_protected_prompts_go(toy, tmp_path):
    workspace = toy.copy(tmp_path / "a copy")
    (workspace.path / "rewards.py").write_text(REWARD.format("1"))
    assert workspace.stale() == {"rl", "export"}
    earlier = next(workspace.path.glob(".reprolm/rl/*/run-1"))
    assert "another reward" in workspace.run(
        "reprolm", "verify", "--replay", earlier / "step-000090", ok=False
    )
    assert "nothing to learn from" in workspace.run("dvc", "repro", "rl", ok=False)

    secret = "Which of the harbour pilots of Zanzibar smuggled cloves aboard the steamer Meridian?"
    (workspace.path / "takedown.txt").write_text(secret)
    (workspace.path / "sums.jsonl").write_text(
        "".join(json.dumps({"question": q, "answer": 4}) + "\n" for q in ("2+2?", "1+3?", secret))
    )
    turns = ["2+2?", "4", "And " * 200, "5"]  # Its first reply must not stand in for its answer.
    chat = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]
    with (workspace.path / "sums.jsonl").open("a") as file:
        file.write(json.dumps({"messages": chat}) + "\n")
    workspace.use("rl.max_lost_share=0.5")
    workspace.use("sources.sums.path=sums.jsonl", "sources.takedown.path=takedown.txt")
    workspace.use("rl.sources=[sums]", "filter.protected=[takedown]")
    workspace.repro("prompts")
    assert workspace.metrics("prompts")["reasons"] == {"protected": 1, "too_long": 1}
    assert "⟦4<|im_end|>⟧" in (workspace.path / "data/chat/rl/examples.txt").read_text()
