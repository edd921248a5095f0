"""The provenance, the card and the report of real pipeline runs."""

import csv
import hashlib
import json
from importlib import metadata

import numpy as np
import pytest
from huggingface_hub import ModelCard

from reprolm.config import pipeline
from reprolm.core import files, params, paths, phases
from reprolm.core.errors import UserError
from reprolm.provenance.record import artifacts
from reprolm.provenance.record.account import _without_secrets
from tests.data.sources.server import Server
from tests.driver import ROOT
from tests.pipeline import declarations
from tests.provenance.pages import Page
from tests.tracking.stores import free_port

SCRIPT = "</blockquote><script>alert(1)</script><img src=x onerror=alert(2)>"
SECRET, KEY = "s3cr3tsignature", "hf_" + "k" * 34
QUOTED = " ".join(f"riddle{number}" for number in range(40))


def provenance(workspace):
    return files.read_json(workspace.path / "models/export/provenance.json")


def leaks(workspace, words):
    """Each of the words that a format's folder or the report holds."""
    passed_on = [*workspace.path.glob("models/export/*/*"), workspace.path / paths.REPORT]
    return [(p.name, w) for p in passed_on for w in words if w.encode() in p.read_bytes()]


def test_every_stage_before_export_declares_its_record():
    for name, entry in declarations.stages(ROOT).items():
        record = f"metrics/provenance/{name}{'@${item}' * ('${item}' in entry['cmd'])}.json"
        declared = record in entry.get("outs", [])
        assert declared == (name not in ("resolve", "starts", "export", "report")), name


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("https://me:pw@a.test/my file?sig=a b", "https://a.test/my file?***"),
        ("https://www.dropbox.com/s/abc/a.txt", "https://www.dropbox.com"),
        ("https://a.test/a.jsonl?env:SIGNATURE", None),
        ("zip::https://a.test/a.zip?sig=1", "zip::https://a.test/a.zip?***"),
        ("Open https://a.test/?sig=1 now", "Open https://a.test/?*** now"),
        ("Open https://a.test/a. What is it? Be brief.", None),
        ("abfs://data@acct.test/a.jsonl", None),
    ],
)
def test_scrubbing_takes_secrets_and_nothing_else(given, kept):
    assert _without_secrets(given) == (kept or given)


def test_provenance_has_the_checksum_of_every_output(smoke):
    listed = provenance(smoke)["artifacts"]
    flat = {f"{folder}/{name}": sha for folder in listed for name, sha in listed[folder].items()}
    found = smoke.checksums("data", "models")
    unlisted = ("data/specs/", "data/starts/", "/.keep", "/provenance.json")
    assert flat == {
        path: sha for path, sha in found.items() if not any(u in path for u in unlisted)
    }
    weights = (smoke.path / "models/export/hf/model.safetensors").read_bytes()
    assert listed["models/export"]["hf/model.safetensors"] == hashlib.sha256(weights).hexdigest()


def test_provenance_agrees_with_git_dvc_and_the_metrics(smoke):
    found, commit = provenance(smoke), smoke.run("git", "rev-parse", "HEAD~1").strip()
    lock = params.read_yaml(smoke.path / "dvc.lock")["stages"]
    worse = [warning.partition(" is worse than a unigram")[0] for warning in found["warnings"]]
    assert worse == ["pretrain", "sft"]
    assert set(found["stages"]) == set(smoke.first_run) - {"resolve", "starts", "report"}
    for name, record in found["stages"].items():
        (attempt,) = record["attempts"]
        assert (attempt["commit"], attempt["code_changed"]) == (commit, False)
        assert attempt["versions"]["torch"] == metadata.version("torch")
        assert record["settings"] == lock[name].get("params", {}).get("params.yaml", {})
        assert record["figures"] == smoke.metrics(name)
    licenses = {source["name"]: source["license"] for source in found["sources"]}
    assert licenses == {"sotu-early": "public-domain", "demo-chat": "Apache-2.0"}
    exported = params.read_yaml(smoke.path / "models/export/params.yaml")
    assert exported == found["settings"] == params.read_yaml(smoke.path / "params.yaml")


@pytest.mark.slow
def test_weights_taken_over_under_another_layout_are_flagged(workspace):
    workspace.use("parallel.zero=3")
    workspace.repro()
    warnings = " ".join(provenance(workspace)["warnings"])
    assert "pretrain ran with other parallel.zero" in warnings


def test_each_changed_missing_or_extra_file_is_named(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)
    assert artifacts.differences() == []
    folders = ("data/raw/corpus", "data/raw/sft", "data/clean", "data/tokens", "data/chat/sft")
    changed = [
        max(workspace.path.glob(f"{f}/**/*.*"), key=lambda p: p.stat().st_size) for f in folders
    ]
    changed = [path.relative_to(workspace.path) for path in changed]
    changed += [phases.SFT.model / "model.safetensors", paths.EXPORT / "hf/provenance.json"]
    for path in changed:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.unlink()
        path.write_bytes(data)
    (paths.TOKENIZER / "tokenizer.json").unlink()
    extra = ["data/raw/corpus/new/manifest.json", "models/export/gguf/model.gguf"]
    for name in extra:
        files.write_text(workspace.path / name, "{}")
    assert sorted(sentence.partition(":")[0] for sentence in artifacts.differences()) == sorted(
        [
            *(f"{path} differs" for path in changed),
            *(f"{name} is extra" for name in extra),
            "models/tokenizer/tokenizer.json is missing.",
        ]
    )
    files.write_json(artifacts.PROVENANCE, provenance(workspace) | {"format": 2})
    with pytest.raises(UserError, match="format version 2"):
        artifacts.differences()


def test_card_has_the_metadata_that_the_hub_reads(smoke):
    ours = ModelCard.load(smoke.path / "models/export/hf/README.md")
    assert (ours.data.library_name, ours.data.pipeline_tag) == ("transformers", "text-generation")
    assert (ours.data.base_model, ours.data.datasets) == (None, None)
    for use in ("pretraining", "fine-tuning"):
        assert f"| {use} | nothing | e-mail addresses, access keys |" in ours.text


def test_report_shows_the_runs_own_figures(smoke):
    page, scores, filtered = Page(smoke), smoke.metrics("eval"), smoke.metrics("filter")
    bits = [f"{scores[model]['val_bpb']:.3f}" for model in ("unigram", "pretrain", "sft")]
    assert ["Bits per byte", *bits] in page.rows
    counts = [f"{filtered[key]:,}" for key in ("read", "kept", "val")]
    assert ["sotu-early", "pretraining", *counts] in [row[:5] for row in page.rows]
    assert {row[0] for row in page.rows} >= set(smoke.first_run) - {"resolve", "starts", "report"}
    assert f"git checkout {smoke.run('git', 'rev-parse', 'HEAD~1').strip()}" in page.text

    with (smoke.path / "metrics/plots/pretrain.csv").open() as file:
        losses = [float(row["loss"]) for row in csv.DictReader(file)]
    loss, _, speed = (np.array(points)[:, 1] for points in page.curves[:3])
    (log,) = smoke.path.glob(".reprolm/pretrain/*/*/log.jsonl")
    entries = map(json.loads, log.read_text().strip().splitlines())
    speeds = [entry["tokens_per_second"] for entry in entries if "loss" in entry]
    # In SVG, y grows downwards.
    assert np.corrcoef(loss, losses)[0, 1] < -0.999 and np.corrcoef(speed, speeds)[0, 1] < -0.99


def test_hostile_text_stays_text_and_secrets_stay_out(workspace):
    def document(name, words=120):
        return " ".join(f"{name}{number}" for number in range(words))

    original = f"{SCRIPT} {KEY} https://me:{SECRET}@a.test/?sig={SECRET} \x1b {document('own')}"
    texts = [original, original, original.replace("own3 ", "altered "), document("other")]
    texts += [f"{document('before')} {QUOTED.upper()} {document('after')}", " "]
    (workspace.path / "exam.txt").write_text(f"Question one. {QUOTED}. Answer it.")
    with Server() as server:
        server.files[f"{SECRET}.jsonl"] = "\n".join(json.dumps({"text": t}) for t in texts).encode()
        workspace.use(
            *(f"sources.web.url='{server.url}/{SECRET}.jsonl'", "corpus=[web]"),
            *("sources.web.license=CC-BY-NC-4.0", "sources.unused.path=private"),
            *("sources.exam.path=exam.txt", "filter.protected=[exam]"),
        )
        workspace.stage("resolve")
        workspace.stage("download", "corpus", "web")
    workspace.stage("download", "protected", "exam")
    workspace.stage("filter")
    sample = {"phase": "sft", "prompt": SCRIPT, "text": f"The model wrote {SCRIPT} {KEY} \x1b"}
    files.write_json(workspace.path / "metrics/samples.json", [sample])
    assert "web has a non-commercial licence" in workspace.stage("export")
    workspace.stage("report")

    page, found = Page(workspace), provenance(workspace)
    assert not page.tags & {"script", "img", "link", "a", "iframe"}
    assert not page.attributes & {"src", "href", "onerror"} and "\x1b" not in page.source
    assert f"The model wrote {SCRIPT} <KEY>" in page.text
    assert "the model may have seen other data" in page.text
    (funnel,) = (row for row in page.rows if row[:3] == ["web", "pretraining, not trained on", "6"])
    assert funnel[3] == "2"
    for reason in ("empty", "protected", "exact_duplicate", "near_duplicate"):
        assert f"1 {reason}" in funnel[-1]

    private = [SECRET, KEY, "riddle1", "RIDDLE1", "own17", "altered", "exam.txt", server.url]
    assert leaks(workspace, private) == []
    assert set(pipeline.check(found["settings"], "").sources) == {"web", "exam"}
    assert "download@sotu-early" not in found["stages"]
    # The stages between filter and export did not run, so the model never saw this corpus.
    assert any(w.startswith("tokenize ran with other data/clean") for w in found["warnings"])
    text = (workspace.path / "models/export/hf/README.md").read_text()
    assert all("web has a non-commercial licence: CC-BY-NC-4.0" in t for t in (text, page.text))


@pytest.mark.slow
def test_restored_stage_and_reused_weights_keep_the_record_of_their_real_run(workspace):
    first = workspace.checksums("metrics/provenance")
    workspace.use("sft.val_share=0.2")
    assert workspace.repro("-s", "chat") == ["chat"]
    assert workspace.checksums("metrics/provenance") != first
    workspace.use("smoke")
    assert workspace.repro("-s", "chat") == []
    assert "finished before" in workspace.stage("sft")
    assert workspace.checksums("metrics/provenance") == first


@pytest.mark.slow
def test_plain_fine_tune_is_reported_with_the_tracking_server_down(workspace):
    base, shape = workspace.path / "my-base", provenance(workspace)["settings"]["model"]
    workspace.run("cp", "-r", "models/pretrain", base)
    (base / "lineage.json").unlink()  # As a stranger's model.
    config = files.read_json(base / "config.json")
    files.write_json(
        base / "config.json", config | {"_name_or_path": str(base), "rms_norm_eps": 1e-4}
    )
    workspace.use(f"model.init_from='{base}'", "pretrain.steps=0", "corpus=[]", "sft.steps=1")
    workspace.use("export.formats=[hf,gguf]")
    with (workspace.path / "pipeline/reprolm/provenance/report/charts.py").open("a") as file:
        file.write("\n")
    down = f"http://me:{SECRET}@127.0.0.1:{free_port()}"
    workspace.repro(MLFLOW_TRACKING_URI=down)
    page = Page(workspace)
    assert "It builds on a local model, whose licence" in page.text
    assert leaks(workspace, ["my-base", str(workspace.path)]) == []
    exported = params.read_yaml(workspace.path / artifacts.SETTINGS)["model"]
    assert exported == shape | {"init_from": str(base), "norm_eps": 1e-4, "balance_weight": 0}
    assert "sft: loss" in page.text and "pretrain: loss" not in page.text
    assert "sotu-early" not in page.text and SECRET not in page.source
    commit, before = workspace.run("git", "rev-parse", "HEAD", "HEAD~1").split()
    commits = {row[0]: row[2] for row in page.rows if len(row) == 5}
    assert commits["sft"] == f"{commit[:8]}, edited"
    assert commits["download_sft@demo-chat"] == before[:8]
    output = workspace.run("reprolm", "register", ok=False, MLFLOW_TRACKING_URI=down)
    assert "Check MLFLOW_TRACKING_URI" in output and SECRET not in output
