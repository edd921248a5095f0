"""One GET, and what its status means to the user."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

import requests

from reprolm.core.errors import UserError
from reprolm.data.sources.retry import Transient

_TIMEOUTS = (15, 60)
_ACCESS = {
    "huggingface": "Check the name. For a gated or private dataset, accept its terms on the Hub "
    "and set HF_TOKEN.",
    "modelscope": "For a private dataset, set MODELSCOPE_API_TOKEN.",
    "http": "Put the login for its host in ~/.netrc.",
}


def get(what: str, url: str, via: str, offset: int = 0) -> requests.Response:
    """The body is left unread. A server may ignore `offset`, and then answers 200, not 206."""
    # Offsets count the file's own bytes, so the server must not compress them.
    headers = {"Accept-Encoding": "identity", **_credentials(via)}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    # The library's own messages are left out, as they quote signed URLs and headers.
    try:
        response = requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS)
    except (requests.ConnectionError, requests.Timeout) as error:
        host = urlsplit(url).netloc
        raise Transient(f"no answer from {host} ({type(error).__name__})") from None
    except (requests.RequestException, ValueError) as error:
        raise UserError(f"{what}: {type(error).__name__}. Check the address and token.") from None
    if response.status_code >= 400:
        response.close()
        raise failure(what, response.status_code, response.headers, via)
    return response


def failure(what: str, status: int, headers: Mapping[str, str], via: str) -> Exception:
    if status in (408, 425, 429) or status >= 500:
        # The Hub gives its wait as RateLimit: "api";r=0;t=55.
        asked = re.fullmatch(r"(\d+)", headers.get("Retry-After", "")) or re.search(
            r"\bt=(\d+)", headers.get("RateLimit", "") if status == 429 else ""
        )
        return Transient(f"the server answered {status}", int(asked[1]) if asked else 0)
    if status in (401, 403):
        return UserError(f"{what}: the server refused access ({status}). {_ACCESS[via]}")
    return UserError(f"{what}: the server answered {status}. Check the name and the revision.")


def stamp(response: requests.Response) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")


def _credentials(via: str) -> dict[str, str]:
    """Read where they are used, so that no task or file holds them. A redirect drops them."""
    if via == "huggingface":
        from huggingface_hub.utils import build_hf_headers

        return build_hf_headers(library_name="reprolm")
    if via == "modelscope":
        from modelscope_hub.config import HubConfig

        if token := HubConfig().token:
            return {"Authorization": f"Bearer {token}", "Cookie": f"m_session_id={token}"}
    return {}
