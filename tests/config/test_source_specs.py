import json
import shutil
from pathlib import Path

import pytest

from reprolm.config.source_specs import write_specs
from reprolm.core import params
from reprolm.core.errors import UserError
from reprolm.data.sources.settings import SourceSettings
from tests.data.sources.fetching import save

pytestmark = pytest.mark.usefixtures("cwd")


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """The sources whose hub was asked. tests/data/sources/test_hubs.py has the real clients."""
    names = []

    def commit(role, name, source):
        names.append(name)
        return f"commit {len(names)}"

    monkeypatch.setattr("reprolm.config.source_specs.hub_commit", commit)
    return names


def resolve(lists, max_docs=None, **sources):
    settings = {name: params.validate(SourceSettings, v, name) for name, v in sources.items()}
    write_specs(lists, settings, max_docs=max_docs)
    return {
        str(path.relative_to("data/specs").with_suffix("")): json.loads(path.read_text())
        for path in Path("data/specs").rglob("*.json")
    }


def test_editing_adding_or_renaming_a_file_changes_only_its_sources_spec():
    def specs():
        return resolve({"corpus": ["b", "a"]}, a={"path": "a"}, b={"path": "b/*.txt"})

    save("a/1.txt", "one")
    save("b/1.txt", "one")
    seen = [specs()]
    written = Path("data/specs/corpus/b.json").stat().st_mtime_ns
    for change in (
        lambda: save("a/1.txt", "eno"),
        lambda: save("a/2.txt", "two"),
        lambda: Path("a/2.txt").rename("a/3.txt"),
    ):
        change()
        seen.append(specs())
    assert len({spec["corpus/a"]["checksum"] for spec in seen}) == 4
    assert Path("data/specs/corpus/b.json").stat().st_mtime_ns == written
    assert seen[0]["corpus"] == ["b", "a"]


def test_a_queued_experiment_finds_the_real_workspaces_files_and_writes_the_same_spec(
    cwd, monkeypatch
):
    arguments = {"lists": {"corpus": ["a", "sotu-early"]}, "a": {"path": save("a.txt", "one")}}
    original = resolve(**arguments)
    (cwd / "snapshot").mkdir()
    monkeypatch.chdir(cwd / "snapshot")
    monkeypatch.setenv("DVC_ROOT", str(cwd))
    assert resolve(**arguments) == original
    assert '"/' not in json.dumps(original)


def test_deleted_files_are_refused_while_a_clone_without_them_keeps_its_spec(capsys):
    save("in/a.txt", "one")
    committed = resolve({"corpus": ["a"]}, a={"path": "in"})
    shutil.rmtree("in")
    with pytest.raises(UserError, match=r"It was here before.*take a out of corpus"):
        resolve({"corpus": ["a"]}, a={"path": "in"})
    shutil.rmtree(".reprolm")  # As in a clone.
    assert resolve({"corpus": ["a"]}, a={"path": "in"}) == committed
    assert "warning: sources.a.path: no files at" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"sources\.a\.path: no files at .*other"):
        resolve({"corpus": ["a"]}, a={"path": "other"})


def test_a_source_no_longer_listed_is_pruned_but_not_on_a_typo():
    resolve({"corpus": ["alpaca", "dclm"], "sft": ["alpaca"]})
    gone = ["data/raw/corpus/alpaca/part", "metrics/download@alpaca.json"]
    kept = ["data/raw/sft/alpaca/part", "metrics/download_sft@alpaca.json", "metrics/filter.json"]
    for name in gone + kept:
        save(name, "")
    with pytest.raises(UserError, match=r"corpus lists dclmm.*Did you mean dclm\?"):
        resolve({"sft": [], "corpus": ["dclmm"]})
    specs = resolve({"corpus": ["dclm"], "sft": ["alpaca"], "tokens": []})
    assert set(specs) == {"corpus", "corpus/dclm", "sft", "sft/alpaca", "tokens", "rules"}
    assert [name for name in gone + kept if Path(name).exists()] == kept
    assert [path.name for path in Path("data/raw/tokens").iterdir()] == [".keep"]


def test_text_that_is_no_longer_protected_gets_a_warning(capsys):
    resolve({"corpus": ["alpaca"], "protected": ["hle"]})
    resolve({"corpus": ["dclm"], "protected": []})
    (line,) = capsys.readouterr().err.splitlines()
    assert "filter.protected no longer lists hle" in line


def test_the_users_own_files_under_data_are_neither_pruned_nor_mixed_with_outputs():
    save("data/raw/books.txt", "one")
    first = resolve({"corpus": ["a"]}, a={"path": "data"})
    for name in "manifest.json", "train/part.parquet":
        save(f"data/clean/{name}", "{}")
    assert resolve({"corpus": ["a"]}, a={"path": "data"}) == first
    Path("data/raw/books.txt").unlink()
    shutil.rmtree(".reprolm")  # As in a clone.
    assert resolve({"corpus": ["a"]}, a={"path": "data"}) == first
    save("data/raw/books.txt", "one")
    mine = save("data/raw/corpus/mine/b.txt", "two")
    resolve({"corpus": ["a"]}, a={"path": "data/raw/books.txt"})
    assert Path(mine).exists()
    for path in "data", mine, "data/clean":
        with pytest.raises(UserError, match="where a stage writes"):
            resolve({"corpus": ["mine"]}, mine={"path": path})


def test_a_source_among_the_outputs_is_refused_through_a_link_too():
    mine = save("scratch/raw/corpus/mine/a.txt", "one")
    Path("data").symlink_to("scratch")
    with pytest.raises(UserError, match="where a stage writes"):
        resolve({"corpus": ["mine"]}, mine={"path": mine})


def test_a_source_that_lacks_only_some_of_its_files_is_no_clone():
    source = {"path": [save("a.txt", "one"), save("b.txt", "two")]}
    resolve({"corpus": ["a"]}, a=source)
    Path("b.txt").unlink()
    with pytest.raises(UserError, match=r"no files at .*b\.txt"):
        resolve({"corpus": ["a"]}, a=source)


def test_an_adjustment_under_a_misspelt_name_is_refused():
    with pytest.raises(UserError, match="the catalogue has no fineweb_edu"):
        resolve({"corpus": ["fineweb-edu"]}, fineweb_edu={"max_docs": 1000})


def test_an_entry_with_no_place_adjusts_the_catalogues_and_one_with_a_place_replaces_it():
    specs = resolve(
        {"corpus": ["gutenberg", "alpaca"]},
        gutenberg={"split": "fr", "text": None},
        alpaca={"path": save("a.txt", "one")},
    )
    assert specs["corpus/gutenberg"]["source"] == {
        "huggingface": "manu/project_gutenberg",
        "split": "fr",
    }
    assert specs["corpus/alpaca"]["source"] == {"path": ["a.txt"]}


def test_the_trial_cap_lowers_training_sources_and_spares_protected_text():
    lists = {"corpus": ["dclm", "grad"], "sft": ["belle"], "protected": ["hle"]}
    specs = resolve(lists, max_docs=100, grad={"max_docs": 5})
    caps = {name: spec["source"].get("max_docs") for name, spec in specs.items() if "/" in name}
    assert caps == {"corpus/dclm": 100, "corpus/grad": 5, "sft/belle": 100, "protected/hle": None}


def test_an_lm_eval_task_can_be_protected_by_name():
    assert resolve({"protected": ["piqa"]})["protected/piqa"]["source"] == {"lm_eval": "piqa"}
    with pytest.raises(UserError, match=r"filter\.protected lists helaswag.*mean hellaswag\?"):
        resolve({"protected": ["helaswag"]})


@pytest.mark.parametrize(
    ("lists", "source", "message"),
    [
        ({"corpus": ["dclm", "dclm"]}, {"path": "a"}, "corpus lists dclm twice"),
        ({"corpus": ["hle"]}, {"path": "a"}, "benchmark.*filter.protected"),
        ({"sft": ["a"]}, {"huggingface": "cais/hle"}, "sft.sources lists a, which is a benchmark"),
        ({"corpus": ["a"]}, {"lm_eval": "piqa"}, "benchmark"),
        ({"corpus": ["a"]}, {"max_docs": 3}, "sources.a does not say where it is"),
        ({"corpus": ["a"]}, {"path": "a", "url": "file://a"}, "both path and url"),
        ({"corpus": ["a"]}, {"path": "a", "split": "train"}, "split goes with huggingface"),
        ({"corpus": ["a"]}, {"path": "a", "encoding": "ansi7"}, "not an encoding"),
        ({"corpus": ["a"]}, {"path": "file://a"}, "Give it as url"),
        ({"corpus": ["a"]}, {"url": "ftp://me:pw@example.invalid/a"}, "holds a password"),
        ({"corpus": ["a"]}, {"package": "absent", "files": "a"}, "absent is not installed"),
        ({"tokens": ["a"]}, {"path": "a", "max_docs": 3}, "no effect in pretokenized"),
    ],
)
def test_a_mistake_is_named(lists, source, message):
    with pytest.raises(UserError, match=message):
        resolve(lists, a=source)


def test_a_hub_source_keeps_its_commit_until_its_place_or_revision_changes(asked):
    def commit(**changes):
        return resolve({"corpus": ["a"]}, a={"huggingface": "x/y"} | changes)["corpus/a"]["commit"]

    assert commit() == commit() == commit(text="body", max_docs=5) == "commit 1"
    assert commit(revision="v2") == "commit 2"
    assert commit(revision="v2", huggingface="x/z") == "commit 3"
    assert asked == ["a"] * 3
