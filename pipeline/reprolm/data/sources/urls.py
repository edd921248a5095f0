"""Sources at HTTP and fsspec URLs."""

import posixpath
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.sources import http
from reprolm.data.sources.listing import File, combine, format_of, is_clutter
from reprolm.data.sources.retry import FIRST_CONTACT
from reprolm.data.sources.settings import SourceSettings


def find(name: str, source: SourceSettings, role: str) -> list[File]:
    """List the source's files, named by their paths below the folder that they share."""
    train, val = (
        [file for url in dict.fromkeys(urls or []) for file in _at(f"sources.{name}", url, source)]
        for urls in (source.url, source.validation)
    )
    found = list({file.place: file for file in combine(train, val, source, role)}.values())
    base = posixpath.commonpath([posixpath.dirname(file.name) for file in found] or ["/"])
    names = [posixpath.relpath(file.name, base) for file in found]
    # URLs may differ only in their host or their query.
    clash = len(set(names)) < len(names)
    return [
        replace(file, name=f"{index}/{name}" if clash else name)
        for index, (file, name) in enumerate(zip(found, names, strict=True))
    ]


def _at(key: str, url: str, source: SourceSettings) -> list[File]:
    what = f"{key}, {url.partition('?')[0]}"  # A query may be a signature.
    if not url.lower().startswith(("http://", "https://")):
        return _in_file_system(what, url)
    with http.get(what, url, "http", unanswered=FIRST_CONTACT) as response:
        name = unquote(urlsplit(url).path).rstrip("/") or "/index"
        is_page = response.headers.get("Content-Type", "").startswith("text/html")
        if is_page and not (source.format or format_of(name) or name.endswith((".html", ".htm"))):
            raise UserError(f"{what} is a web page. Give the URL of the file itself.")
        length = response.headers.get("Content-Length", "")
        size = int(length) if length.isdecimal() else None
        return [File(name, url, size, stamp=http.stamp(response), via="http")]


def _in_file_system(what: str, url: str) -> list[File]:
    import fsspec

    try:
        system, pattern = fsspec.url_to_fs(url)
        found: dict[str, Any] = {}
        for path, info in system.glob(pattern, detail=True).items():
            inner = system.find(path, detail=True) if info["type"] == "directory" else {path: info}
            found |= {at: v for at, v in inner.items() if not is_clutter(at.removeprefix(path))}
        where = {
            "via": url,
            "system": files.digest(repr([system.protocol, system.storage_options])),
        }
        listed = [
            File(f"/{path.lstrip('/')}", path, info["size"], stamp=system.ukey(path), **where)
            for path, info in sorted(found.items())
        ]
    except Exception as error:  # Each file system has errors of its own.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(f"{what}: {cause}. Check the URL and your access.") from None
    if not listed:
        raise UserError(f"{what}: no files there. Check the URL.")
    return listed
