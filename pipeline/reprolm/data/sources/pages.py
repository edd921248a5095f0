"""Web pages: from their bytes to markup, and from markup to the article's text."""

import html
import io
import re
import warnings
from contextlib import suppress

import webencodings

from reprolm.data.sources import records
from reprolm.data.sources.records import UNDECODABLE, Bad, Page

_START = re.compile(
    r"(?is)\s*+(?:<\?xml[^>]*+>\s*+|<!--.*?-->\s*+){0,9}<(?:!doctype html|html)[\s>]"
)
_CHARSET = re.compile(
    rb"(?i)<(?:meta[^>]{0,200}charset|\?xml[^>]{0,50}encoding)\s*=\s*[\"']?([\w-]+)"
)
_SAVED_FROM = re.compile(r"<!-- saved from url=\(\d+\)(\S+) -->")
_CANONICAL = re.compile(
    r"(?i)<link(?=[^>]{0,500}rel=[\"']?canonical)[^>]{0,500}href=[\"']?([^\"'\s>]+)"
)
_HEAD_BYTES = 65_536


def is_html(head: str) -> bool:
    return bool(_START.match(head[:_HEAD_BYTES]))


def page(
    content: bytes, encoding: str | None, served_as: str | None = None, url: str | None = None
) -> Page | Bad:
    """Decode it by a mark, `encoding`, as UTF-8, or else as the server or the page says.

    UTF-8 comes before the page's word, as editors save in it and leave the old <meta> in place.
    """
    if len(content) > records.MAX_RECORD:
        return records.TOO_LONG
    stated = _CHARSET.search(content[:_HEAD_BYTES])
    labels = filter(None, (served_as, stated and stated[1].decode()))
    codecs = [known.codec_info.name for label in labels if (known := webencodings.lookup(label))]
    # A browser reads gbk as its superset, and takes a page that says utf-16 in ASCII for UTF-8.
    codecs = ["gb18030" if name == "gbk" else name for name in codecs if "utf-16" not in name]
    for codec in [encoding] if encoding else [None, *codecs]:
        with suppress(LookupError):
            markup = "".join(records.decoded(io.BufferedReader(io.BytesIO(content)), codec))
            if UNDECODABLE not in markup and "\0<" not in markup[:1000]:
                return Page(html=markup, url=url or _own_url(markup))
    return records.WRONG_ENCODING


def _own_url(markup: str) -> str | None:
    found = _SAVED_FROM.search(markup[:_HEAD_BYTES]) or _CANONICAL.search(markup[:_HEAD_BYTES])
    return found and html.unescape(found[1])


def article(markup: str, extractor: str) -> str:
    """The page's main text, without menus, comments or markup. `whole` keeps all that shows."""
    if extractor == "exact":
        with warnings.catch_warnings(action="ignore"):  # Of a proxy library, for its downloads.
            import trafilatura

        return trafilatura.extract(markup, favor_precision=True, include_comments=False) or ""
    from resiliparse.extract.html2text import extract_plain_text

    main = extractor == "fast"
    return extract_plain_text(markup, main_content=main, alt_texts=not main, list_bullets=False)
