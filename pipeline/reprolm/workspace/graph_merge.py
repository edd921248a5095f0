"""Merging `dvc.yaml` by its keys.

`dvc freeze` and `dvc stage add` write the whole file in DVC's own style and order, so by lines it
conflicts with every release.
"""

from typing import Any

_ABSENT = object()


class Conflict(Exception):
    """The user and the release gave one key different values."""


def merged(base: Any, ours: Any, theirs: Any) -> Any:
    """`theirs`, with the changes from `base` to `ours`. In place, to keep its comments."""
    sides = (base, ours, theirs)
    if all(isinstance(side, dict) for side in sides):
        for key in base | ours:
            value = merged(*(side.get(key, _ABSENT) for side in sides))
            if value is _ABSENT:
                theirs.pop(key, None)
            else:
                theirs[key] = value
    elif all(isinstance(side, list) for side in sides):
        for item in [item for item in theirs if item in base and item not in ours]:
            theirs.remove(item)
        theirs.extend([item for item in ours if item not in base and item not in theirs])
    elif theirs == base:
        return ours
    elif ours not in (base, theirs):
        raise Conflict
    return theirs
