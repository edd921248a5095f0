"""Datasets on ModelScope. It lists a checksum for each file, and those stand for a commit."""

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.sources import http
from reprolm.data.sources.listing import File, Listing, combine, matching
from reprolm.data.sources.settings import SourceSettings


def find(name: str, source: SourceSettings, role: str) -> Listing:
    key, repo, revision = f"sources.{name}", str(source.modelscope), source.revision or "master"
    try:
        from modelscope_hub import HubApi
        from modelscope_hub.errors import HubError
    except ImportError:
        raise UserError(f"{key} is on ModelScope. Run: pip install modelscope-hub") from None
    api, what = HubApi(), f"{key}, {repo}"
    try:
        entries = api.list_repo_files(repo, "dataset", revision=revision)
    except HubError as error:  # The client has retried what is worth retrying.
        status = getattr(error, "status_code", None)
        if status in (401, 403, 404):
            raise http.failure(what, status, {}, "modelscope") from None
        raise UserError(
            f"{what}: ModelScope did not list it ({type(error).__name__}). "
            "Check the name, the network and MODELSCOPE_ENDPOINT."
        ) from None
    everything = [
        File(
            entry.path,
            api.legacy.get_download_url(repo, "dataset", entry.path, revision),
            entry.size or None,
            entry.sha256 or None,
            via="modelscope",
        )
        for entry in entries
        if entry.type != "tree"
    ]
    train = matching(f"{key}.files", source.files or [], everything)
    val = matching(f"{key}.validation", source.validation or [], everything)
    found = combine(train, val, source, role)
    return Listing(found, files.digest({file.name: file.sha256 for file in found}))
