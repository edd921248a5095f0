import gzip
import logging
import random
import zipfile
from pathlib import Path

import pytest

from reprolm.core.errors import UserError
from reprolm.data.sources import download, http
from reprolm.data.sources.retry import with_retries
from tests.data.sources.fetching import fetch, jsonl, parquet, save, start, stored
from tests.data.sources.server import Server, sha256
from tests.driver import wait_for

pytestmark = pytest.mark.usefixtures("cwd")

TEXTS = [random.Random(n).randbytes(500).hex() for n in range(2000)]
LINES = jsonl(TEXTS)


@pytest.fixture
def url(server):
    server.files["a.jsonl"] = LINES
    return f"{server.url}/a.jsonl"


def test_a_cut_transfer_goes_on_from_the_byte_that_it_reached(server, url, waits):
    server.faults["a.jsonl"] = [None, *[("cut", 1000)] * 15]
    fetched = fetch(url=url)
    assert fetched.texts == TEXTS
    assert [first for _, first in server.requests[1:]] == list(range(0, 16_000, 1000))
    assert fetched.manifest["origins"] == {"a.jsonl": sha256(LINES)}
    assert not any(waits)


def test_a_server_that_ignores_ranges_still_gives_the_right_bytes(server, url, waits):
    server.ranges, server.faults["a.jsonl"] = False, [None, ("cut", 5000), ("cut", 100)]
    assert fetch(url=url).texts == TEXTS


def test_a_file_of_unknown_size_is_read(server):
    server.sizes, server.files["a"] = False, parquet([{"text": text} for text in TEXTS])
    assert fetch(url=f"{server.url}/a").texts == TEXTS
    assert fetch(url=f"{server.url}/a", max_docs=3).texts == TEXTS[:3]


def test_429_waits_as_long_as_the_server_asks(server, url, waits):
    server.faults["a.jsonl"] = [429, 429, 429, None, 429, 503]
    assert fetch(url=url).texts == TEXTS
    assert waits == [3, 3, 3, 3, 1]


@pytest.mark.parametrize(("status", "message"), [(401, r"\(401\).*netrc"), (404, "404")])
def test_a_refusal_is_not_retried_and_hides_the_query(server, url, status, message):
    server.faults["a.jsonl"] = [status]
    with pytest.raises(UserError, match=message) as refusal:
        fetch(url=f"{url}?signature=secret")
    assert len(server.requests) == 1
    assert "secret" not in str(refusal.value)


def test_a_server_that_never_answers_is_given_up_quickly(waits, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])
    with Server() as gone:
        pass
    with pytest.raises(UserError, match=r"no answer from 127\.0\.0\.1.*3 times") as refusal:
        fetch(url=f"{gone.url}/a.jsonl?signature=secret")
    assert waits == [0, 1]
    assert "secret" not in f"{refusal.value} {capsys.readouterr()}"


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"ratelimit": '"api";r=0;t=55'}, 55),
        (503, {"RateLimit": '"api";r=9;t=55'}, 0),
        (503, {"Retry-After": "86400"}, 600),
        (503, {"Retry-After": "soon"}, 0),
    ],
)
def test_a_wait_is_read_from_either_header_and_has_a_limit(waits, status, headers, wait):
    def attempt():
        if not waits:
            raise http.failure("books", status, headers, "huggingface")

    with_retries("books", attempt)
    assert waits == [wait]


def test_a_killed_download_fetches_only_what_is_missing(server, url):
    server.faults["a.jsonl"] = [None, ("stall", 700_000)]
    process = start(server, url=url)
    try:
        assert server.stalled.wait(60)
        wait_for(lambda: sum(p.stat().st_size for p in Path("work/spool").iterdir()) >= 700_000)
    finally:
        process.kill()
        process.communicate()
    assert fetch(url=url).texts == TEXTS
    assert server.requests[-1] == ("a.jsonl", 700_000)


def test_finished_files_are_not_fetched_again_and_a_changed_one_starts_afresh(
    server, url, waits, monkeypatch
):
    monkeypatch.setattr(download, "BATCH_BYTES", 1000)
    server.files["b.jsonl"] = jsonl(["old"] * 100)
    server.faults["b.jsonl"] = [None, ("cut", 500), *[500] * 11]
    urls = [url, f"{server.url}/b.jsonl"]
    with pytest.raises(UserError, match=r"b\.jsonl: the server answered 500"):
        fetch(url=urls)
    server.files["b.jsonl"], server.requests = jsonl(["new"] * 100), []
    assert fetch(url=urls).texts == TEXTS + ["new"] * 100
    assert [name for name, _ in server.requests] == ["a.jsonl", "b.jsonl", "b.jsonl"]


def test_a_file_replaced_in_mid_transfer_is_never_spliced(server, url, monkeypatch):
    def replace(_):
        server.files["a.jsonl"] = jsonl(TEXTS[::-1])

    monkeypatch.setattr("reprolm.data.sources.retry.sleep", replace)
    server.faults["a.jsonl"] = [None, ("cut", 5000)]
    with pytest.raises(UserError, match="changed on the server"):
        fetch(url=url)
    assert fetch(url=url).texts == TEXTS[::-1]


def test_max_docs_never_waits_for_the_rest_of_the_file(server):
    server.files["a.jsonl.gz"] = gzip.compress(LINES, 1)
    server.faults["a.jsonl.gz"] = [None, ("stall", 800_000)]
    assert fetch(url=f"{server.url}/a.jsonl.gz", max_docs=5).texts == TEXTS[:5]
    assert len(server.requests) == 2


def test_max_docs_reads_parquet_by_ranges(server):
    content = parquet([{"text": text} for text in TEXTS], row_group_size=100)
    server.files["a.parquet"] = content
    server.faults["a.parquet"] = [None, ("stall", 300_000), None, ("stall", 600_000)]
    assert fetch(url=f"{server.url}/a.parquet", max_docs=5).texts == TEXTS[:5]
    assert len(server.requests) == 4
    assert server.requests[2][1] > len(content) - 100_000


def test_a_wrong_column_shows_before_a_long_download(server, url, monkeypatch):
    monkeypatch.setattr(download, "BATCH_BYTES", 1000)
    server.faults["a.jsonl"] = [None, ("stall", 1_600_000)]
    with pytest.raises(UserError, match=r'no "body" field \(found: text\)'):
        fetch(url=url, text="body")


def test_a_web_page_in_place_of_the_file_is_refused(server):
    server.files["book.txt"] = b"<html>Sign in</html>"
    with pytest.raises(UserError, match="is a web page"):
        fetch(url=f"{server.url}/book.txt")


def test_fsspec_urls_take_folders_and_globs(cwd):
    save("in/a.jsonl", jsonl(["one"]))
    save("in/sub/b.jsonl.gz", gzip.compress(jsonl(["two"])))
    assert fetch(url=f"file://{cwd}/in").column("id") == [
        "books/a.jsonl:1",
        "books/sub/b.jsonl.gz:1",
    ]
    assert fetch(url=f"file://{cwd}/in/**/*.gz", max_docs=1).texts == ["two"]
    with pytest.raises(UserError, match="no files there"):
        fetch(url=f"file://{cwd}/out")
    with pytest.raises(UserError, match="Protocol not known"):
        fetch(url="nonsense://a")


def test_token_pairs_come_from_urls_too(server):
    server.files = {"web.bin": b"ids", "web.idx": b"index"}
    fetch("tokens", url=[f"{server.url}/web.bin", f"{server.url}/web.idx"])
    assert stored("tokens").manifest["files"]["web.idx"] == sha256(b"index")
    assert Path("data/raw/tokens/books/web.bin").read_bytes() == b"ids"


def test_the_same_name_in_two_archives_is_two_files(cwd):
    for name in "ab":
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.writestr("train.jsonl", jsonl([name]))
    first, second = (f"zip://train.jsonl::{cwd}/{name}.zip" for name in "ab")
    assert fetch(url=[first, second]).texts == ["a", "b"]
    assert fetch(url=first, validation=second).column("split") == ["val", "train"]
