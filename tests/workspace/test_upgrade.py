"""`reprolm upgrade`, from a workspace that the first release made."""

import contextlib
import re
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from reprolm.core import files, params
from reprolm.core.errors import UserError
from reprolm.workspace import first_release, release_files, releases
from tests.driver import ROOT, Workspace
from tests.workspace.edits import append, replace

pytestmark = pytest.mark.slow
OFFLINE = {"HF_HUB_OFFLINE": "1"}
ALWAYS = {"download_benchmarks", "starts", "prompts", "rl", "eval", "export", "report"}
MODELS = ("models/pretrain", "models/sft", "models/align")


def upgrade(workspace, *options, installed=ROOT, ok=True):
    command = (sys.executable, "-P", "-m", "reprolm.cli.main", "upgrade", *options)
    return workspace.run(*command, ok=ok, PYTHONPATH=str(installed / "pipeline"))


def stale(workspace):
    """Beyond the stages that run after any upgrade from the first release."""
    found = re.findall(r"^(\S+) is stale", workspace.run("reprolm", "why", **OFFLINE), re.MULTILINE)
    assert set(found) >= ALWAYS
    return [stage for stage in found if stage not in ALWAYS]


def state(workspace):
    """All that git knows, and the files that an upgrade writes."""
    asked = (["status", "--porcelain"], ["for-each-ref"], ["worktree", "list"], ["diff", "HEAD"])
    return [workspace.run("git", *words) for words in asked], workspace.checksums("data/specs")


def test_nothing_is_fetched_or_trained_again_and_interrupted_runs_resume(old):
    append(old, "convert/megatron_layout.py", "# Mine.\n")
    old.run("dvc", "freeze", "sft")
    link, proxy = "https://example.com/a.jsonl?token=5d20ae64", "https_proxy=http://me:pw1@proxy"
    mine = f"\nsources:\n  link: {{url: ['{link}'], text: 'no'}}\n#"
    replace(old.path / "params.yaml", "\nsources:", mine)
    replace(old.path / "params.yaml", "environment: []", f"environment: [A=1, '{proxy}']")
    old.commit()
    assert "Run `reprolm upgrade`" in old.run(
        "reprolm", "why", ok=False, PYTHONPATH=str(ROOT / "pipeline")
    )
    before, models = state(old), old.checksums(*MODELS)
    made = files.read_json(old.path / "metrics/provenance/pretrain.json")["attempts"][0]["code"]
    assert "download@hub" in upgrade(old, "--dry-run") and state(old) == before

    said = upgrade(old)
    assert "filter.mask stays [], as a training rests on it" in said and "eval will run" in said
    assert files.read_json(old.path / "data/specs/upgraded.json")["held"]["filter.mask"] == []
    values = params.read_yaml(old.path / "params.yaml")
    hidden = {"url": ["https://example.com/a.jsonl?env:REPROLM_URL_LINK_1"], "text": "no"}
    assert values["sources"]["link"] == hidden
    assert OmegaConf.load(old.path / "params.yaml").sources.link == hidden
    assert values["hardware"]["environment"] == ["A=1"] and not values["sft"]["drop_last"]
    shown = ". .reprolm/secrets.sh; echo $REPROLM_URL_LINK_1 https_proxy=$https_proxy"
    assert old.run("bash", "-c", shown).split() == [link, proxy]
    assert (
        (old.path / "pipeline/reprolm/export/megatron_layout.py").read_text().endswith("# Mine.\n")
    )
    assert not (old.path / "pipeline/reprolm/convert/megatron_layout.py").exists()
    assert params.read_yaml(old.path / "dvc.yaml")["stages"]["sft"]["frozen"]
    assert old.run("git", "status", "--porcelain") == ""
    after = state(old)
    assert "Merged" not in upgrade(old) and state(old) == after
    pinned = files.read_json(old.path / "data/specs/corpus/hub.json")["commit"]
    assert pinned == files.read_manifest(old.path / "data/raw/corpus/hub")["revision"]
    assert "Every artifact" in old.run("reprolm", "verify")

    old.run("dvc", "unfreeze", "sft")
    ran = old.repro(**OFFLINE)
    assert set(ran) == {"resolve", *ALWAYS}
    assert old.checksums(*MODELS) == models
    provenance = files.read_json(old.path / "models/export/provenance.json")
    assert provenance["stages"]["pretrain"]["attempts"][0]["code"] == made
    assert [(e["by"], e["made"]) for e in provenance["kept"]["pretrain"]] == [("upgrade", made)]
    assert not [warning for warning in provenance["warnings"] if "ran with other" in warning]
    assert "Every artifact" in old.run("reprolm", "verify", "--replay")
    traced = old.run("reprolm", "trace", "--text", "Letter 7 tells of 49 ships")
    assert re.search(r"hub/a.jsonl:8,.*\n.*\n +kept for training\n +the passage: seen at", traced)

    for phase in ("align", "pretrain"):
        old.use(f"{phase}.steps=150")
        assert re.search(r"resuming from step [1-9]", old.stage(phase))
        record = files.read_json(old.path / f"metrics/provenance/{phase}.json")
        assert [attempt["status"] for attempt in record["attempts"]] == ["KILLED", "FINISHED"]
        assert record["attempts"][0]["training"]["ranks"] == 1
    old.use("pretrain.steps=20")
    assert "has finished before" in old.stage("pretrain")
    changed = old.checksums(MODELS[0]).items() - models.items()
    # The first gains keys, and the second is new.
    assert sorted(Path(path).name for path, _ in changed) == ["config.json", "lineage.json"]
    assert "has finished before" in old.stage("sft")


def test_a_conflict_changes_nothing_and_a_merge_by_hand_keeps_the_work_too(old):
    replace(old.path / "pyproject.toml", 'version = "0.1.0"', 'version = "0.1.0+mine"')
    assert "not committed" in (said := upgrade(old, ok=False)) and "pyproject.toml" in said
    append(old, "stages/pairs.py")  # It was stale before the upgrade, and so stays.
    old.commit()
    before = state(old)
    said = upgrade(old, ok=False)
    assert "conflict" in said and "\n  pyproject.toml\n" in said and state(old) == before

    old.run(*re.search(r"`(git merge \w+)`", said)[1].split(), ok=False)
    old.run("git", "checkout", "--theirs", "pyproject.toml")
    old.commit()
    assert "`reprolm upgrade` keeps the finished ones" in old.stage("resolve", ok=False)
    assert "run `reprolm keep pairs`" in upgrade(old)
    assert stale(old) == ["pairs"]


def test_a_clone_of_the_project_keeps_its_work_over_a_pull(old, tmp_path):
    # The workspace's state, as a commit of the user's on the project's history.
    project = Workspace(tmp_path / "project")
    old.run("git", "clone", "-q", ROOT, project.path)
    if first_release.COMMIT not in project.run("git", "rev-list", "HEAD"):
        pytest.skip("this checkout lacks the first release's commit")
    project.run("git", "checkout", "-q", "-B", "main", first_release.COMMIT)
    author = project.run("git", "show", "-s", "--format=%ae").strip()
    old.run("git", "remote", "add", "origin", project.path)
    old.run("git", "fetch", "-q", "origin", "main")
    old.run("git", "reset", "-q", "--soft", "origin/main")
    old.commit()
    old.run("git", "reflog", "expire", "--expire=now", "--all")
    for name in release_files.names(project.path):
        files.remove(project.path / name)
    release_files.write(project.path)
    replace(project.path / "params.yaml", "mask: []", "mask: [emails, keys]")
    replace(project.path / "params.yaml", "tied: true", "tied: false")
    replace(project.path / "params.yaml", "  skip_steps:", "  zero_init: true\n  skip_steps:")
    maintainer = ("git", "-c", "user.name=M", "-c", f"user.email={author}")
    project.run(*maintainer, "-c", "core.fileMode=false", "add", "-A")
    project.run(*maintainer, "commit", "-qm", "The next release")

    old.run("git", "pull", "-q", "--no-rebase", "--no-edit", "origin", "main")
    append(old, "data/chat/split.py")  # No release's, so it is not accepted.
    old.commit()
    assert "model.tied is true again" in upgrade(old, installed=old.path)
    assert stale(old) == ["chat", "pairs"]


def test_a_rewritten_history_never_costs_the_users_files(old, monkeypatch, tmp_path):
    monkeypatch.chdir(old.path)
    mine, old_code = "pipeline/conf/recipe/mine.yaml", old.run("git", "rev-parse", "HEAD").strip()
    assert first_release.is_held_by(old_code)
    files.write_text(old.path / mine, "lr: 0.1\n")
    old.commit()
    old.run("git", "clone", "-q", "--depth=1", old.path.as_uri(), tmp_path / "shallow")
    with contextlib.chdir(tmp_path / "shallow"), pytest.raises(UserError, match="unshallow"):
        releases.merge_installed(None)

    own = old.run("git", "rev-parse", "HEAD").strip()
    releases.move_to(releases.merge_installed(None))
    later = {"GIT_COMMITTER_DATE": "2090-01-01T00:00:00Z"}
    old.run("git", "rebase", "-q", own, **later)  # As `git pull --rebase` does.
    releases.move_to(releases.merge_installed(None))
    assert (old.path / mine).exists()

    old.run("git", "checkout", old_code, "--", ".")  # As `dvc exp apply` does.
    with pytest.raises(UserError, match="older experiment"):
        releases.merge_installed(None)


def test_a_later_release_changes_defaults_and_results_unless_a_training_rests_on_them(
    old, tmp_path
):
    upgrade(old)
    later = tmp_path / "later"
    release_files.write(later)
    library = later / "pipeline/reprolm"
    replace(library / "data/filter/settings.py", "min_chars: Count = 0", "min_chars: Count = 5")
    replace(
        library / "data/filter/settings.py",
        "    max_repetition:",
        "    novel: bool = False\n    max_repetition:",
    )
    replace(library / "evaluate/settings.py", "Positive = 4096", "Positive = 2048")
    changes = [
        {"key": "filter.min_chars", "old": 0, "why": "Scraps were kept."},
        {"key": "eval.batch_tokens", "old": 4096, "why": "It was too many."},
        {"stage": "filter", "why": "It kept junk."},
        {"stage": "eval", "why": "Its scores were off."},
    ]
    listed = params.read_yaml(later / "pipeline/conf/changes.yaml")["changes"]
    files.write_json(later / "pipeline/conf/changes.yaml", {"changes": listed + changes})

    said = upgrade(old, installed=later)
    assert "reprolm use 'filter.min_chars=5'" in said and "eval.batch_tokens is now 2048" in said
    assert "filter is kept, as a training rests on it, but: It kept junk." in said
    values = params.read_yaml(old.path / "params.yaml")
    assert (values["filter"]["min_chars"], values["filter"]["novel"]) == (0, False)
    old.use("eval.batch_tokens=4096")  # A choice made since is the user's own.
    upgrade(old, installed=later)
    assert params.read_yaml(old.path / "params.yaml")["eval"]["batch_tokens"] == 4096
    assert stale(old) == []

    replace(later / "pyproject.toml", f'"{release_files.version()}"', '"0.0.1"')
    assert "Install the later one" in upgrade(old, installed=later, ok=False)
