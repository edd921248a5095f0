"""Changing a workspace's files, as a user's editor does."""


def append(workspace, name, text="# A comment.\n"):
    """`name` is relative to the library, unless it is a file of the workspace's own."""
    path = workspace.path / name
    path = path if path.exists() else workspace.path / "pipeline/reprolm" / name
    before = path.read_text()
    path.write_text(before + text)
    return lambda: path.write_text(before)


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
