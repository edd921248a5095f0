"""Saved pages, and a crawler's WARC and WET files."""

import gzip
import random

import pytest

from reprolm.core.errors import UserError
from tests.data.sources.fetching import fetch, jsonl, save

pytestmark = pytest.mark.usefixtures("cwd")
HEADING = "Why rivers bend"
PARAGRAPHS = [
    "Water runs faster on the outside of a curve, and there it cuts into the bank. On the inside "
    "it slows down and drops its sand, so the curve grows year by year.",
    "In the end the river cuts through the neck of the loop, and leaves a café by a crescent lake.",
]
ARTICLE = [HEADING, *PARAGRAPHS]


def page(paragraphs=PARAGRAPHS, head=""):
    body = "".join(f"<p>{each}</p>" for each in paragraphs)
    return (
        f"<!doctype html><html><head>{head}<script>var seen = 1;</script></head><body>"
        '<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav>'
        f"<article><h1>{HEADING}</h1>{body}</article><footer>Imprint</footer></body></html>"
    )


def record(kind, url, block, media="application/http; msgtype=response"):
    head = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nContent-Type: {media}\r\n"
        f"Content-Length: {len(block)}\r\n\r\n"
    )
    return head.encode() + block + b"\r\n\r\n"


def response(url, body, status="200 OK", headers="Content-Type: text/html"):
    return record("response", url, f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body)


def lines(text):
    return [line for line in text.splitlines() if line]


@pytest.mark.parametrize("extractor", ["exact", "fast"])
@pytest.mark.parametrize("name", ["rivers.html", "rivers"])
def test_a_page_gives_its_article(name, extractor):
    (text,) = fetch(path=save(name, page()), extractor=extractor).texts
    assert lines(text) == ARTICLE


def test_format_text_keeps_the_markup_and_a_protected_page_all_that_shows():
    assert fetch(path=save("a.html", page()), format="text").texts == [page()]
    (text,) = fetch("protected", path="a.html").texts
    assert "Imprint" in text and "<" not in text


@pytest.mark.parametrize(
    ("codec", "head"),
    [
        ("cp1252", '<meta charset="iso-8859-1">'),
        ("gb18030", '<meta http-equiv="Content-Type" content="text/html; charset=gb2312">'),
        ("utf-8", '<meta charset="windows-1252">'),
        ("utf-16", '<meta charset="utf-8">'),
    ],
)
def test_a_page_is_decoded_as_it_was_saved(codec, head):
    (text,) = fetch(path=save("a.html", page(head=head).encode(codec))).texts
    assert lines(text) == ARTICLE


def test_a_page_in_an_unstated_encoding_is_refused():
    with pytest.raises(UserError, match="encoding"):
        fetch(path=save("a.html", page().encode("cp1252")))


def test_a_browsers_copy_keeps_its_address_and_leaves_out_its_assets():
    save("saved/a.html", "<!-- saved from url=(0021)https://a.test/rivers -->" + page())
    save("saved/a_files/site.css", "body { color: red }")
    save("saved/notes.txt", "Plain <b>text</b> stays.")
    fetched = fetch(path="saved")
    assert fetched.column("url") == ["https://a.test/rivers", None]
    assert fetched.texts[1] == "Plain <b>text</b> stays."


def test_a_column_called_html_holds_pages():
    fetched = fetch(path=save("a.jsonl", jsonl([{"html": page(), "url": "u"}])), text="html")
    assert (lines(fetched.texts[0]), fetched.column("url")) == (ARTICLE, ["u"])


CRAWL = [
    record("warcinfo", "", b"software: test", "application/warc-fields"),
    record("request", "https://a.test/", b"GET / HTTP/1.1\r\n\r\n"),
    response("https://a.test/", page().encode()),
    response("https://a.test/gone", page().encode(), "404 Not Found"),
    response("https://a.test/logo", b"\x89PNG\r\n", headers="Content-Type: image/png"),
    response(
        "https://a.test/packed",
        gzip.compress(page().encode("cp1252"), mtime=0),
        headers="Content-Type: text/html; charset=latin1\r\nContent-Encoding: gzip",
    ),
    record("conversion", "https://a.test/wet", "Café <b>".encode(), "text/plain"),
]


@pytest.mark.parametrize("name", ["a.warc", "a.warc.gz", "unnamed"])
def test_a_crawl_gives_its_pages_and_counts_the_rest(name):
    pack = gzip.compress if name.endswith(".gz") else bytes
    fetched = fetch(path=save(name, b"".join(map(pack, CRAWL))))
    assert list(map(lines, fetched.texts)) == [ARTICLE, ARTICLE, ["Café <b>"]]
    assert fetched.column("url") == [f"https://a.test/{end}" for end in ("", "packed", "wet")]
    assert fetched.figures["skipped_by_reason"] == {"not_200": 1, "not_html": 1}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_crawl_that_is_cut_inside_a_record_fails_by_name(pack):
    members, chance = list(map(pack, CRAWL)), random.Random(0)
    for count in range(1, len(members)):
        size = len(members[count])
        for cut in (3, size - 1, *chance.sample(range(3, size), 3)):
            save("cut.warc", b"".join(members[:count]) + members[count][:cut])
            with pytest.raises(UserError, match=r"cut\.warc.*(cut short|damaged)"):
                fetch(path="cut.warc", extractor="fast")


def test_limits_on_a_score_and_a_comparison_in_where():
    rows = [{"text": str(score), "score": score} for score in (2, 3, "3.5", 5, None)]
    save("a.jsonl", jsonl(rows))
    fetched = fetch(path="a.jsonl", at_least={"score": 3}, at_most={"score": 4})
    assert fetched.texts == ["3", "3.5"]
    assert fetched.figures["skipped_by_reason"] == {"at_least": 2, "at_most": 1}
    with pytest.raises(UserError, match="at_least"):
        fetch(path="a.jsonl", where={"score": ">3"})
