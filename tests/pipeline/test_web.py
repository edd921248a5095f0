"""A crawl through the pipeline, as docs/web.md tells it."""

import pytest

from tests.data.sources.fetching import jsonl
from tests.data.sources.test_pages import page, response
from tests.data.tokenize.corpora import speeches

pytestmark = pytest.mark.slow


def test_a_crawl_is_extracted_once_filtered_inspected_and_traced(workspace):
    text = " ".join(" ".join(speeches()).split())
    pieces = [text[at : at + 2500].partition(". ")[2] + "." for at in range(0, 100_000, 2500)]
    articles = [*pieces[:24], pieces[0], "Only a few words are to be found on this page."]
    crawl = [
        response(f"https://a.test/{n}", page([each]).encode()) for n, each in enumerate(articles)
    ]
    crawl.append(response("https://a.test/gone", b"", "404 Not Found"))
    (workspace.path / "a.warc").write_bytes(b"".join(crawl))
    (workspace.path / "liked.jsonl").write_bytes(jsonl(pieces[24:]))
    rule = workspace.path / "rules.py"
    rule.write_text("def polite(text):\n    return True\n")
    workspace.use(
        *("sources.crawl.path=a.warc", "sources.liked.path=liked.jsonl", "corpus=[crawl]"),
        *("sources.crawl.rules=[web,rules.py:polite]", "filter.languages=[en]"),
        *("filter.quality.good=[liked]", "filter.quality.bad=[crawl]", "filter.quality.keep=0.9"),
        *("pretrain.steps=2", "sft.sources=[]"),
    )
    workspace.repro("filter")
    figures = workspace.metrics("filter")
    assert figures["read"] == 26 and figures["reasons"]["quality"] in (1, 2)
    shown = workspace.run("reprolm", "inspect")
    for part in ("not read: not_200", "web: min_words", "Only a few words", "https://a.test/25"):
        assert part in shown
    assert "matches crawl/a.warc:1" in shown
    only = workspace.run("reprolm", "inspect", "--reason", "min_words")
    assert "Only a few words" in only and "matches" not in only

    rule.write_text(f"def polite(text):\n    return {pieces[5][:80]!r} not in text\n")
    workspace.use("filter.limits={min_words:null}")
    ran = workspace.repro()
    assert "filter" in ran and not [stage for stage in ran if stage.startswith("download")]
    rules = workspace.metrics("filter")["rules"]
    assert rules["own_rule: polite"] == 1 and "web: min_words" not in rules
    traced = workspace.run("reprolm", "trace", "--text", pieces[3][200:400])
    assert "https://a.test/3" in traced
    report = (workspace.path / "metrics/report.html").read_text()
    assert "own_rule: polite" in report and "held-out AUC" in report
    assert "a few words" not in report and "a.test" not in report
    assert "language:\n- en" in (workspace.path / "models/export/hf/README.md").read_text()

    # A second file costs only its own extraction.
    (kept,) = workspace.path.glob(".reprolm/reuse/download@crawl/*/*.parquet")
    (workspace.path / "b.warc").write_bytes(
        response("https://b.test/", page(pieces[30:31]).encode())
    )
    workspace.use("sources.crawl.path=[a.warc,b.warc]")
    workspace.repro("download@crawl")
    assert len(list(workspace.path.glob(".reprolm/reuse/download@crawl/*/*.parquet"))) == 2
    assert kept.exists()
    workspace.run("reprolm", "disk", "--free")
    assert not kept.exists()
