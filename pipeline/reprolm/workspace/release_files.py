"""The files that a release puts into a workspace."""

import shutil
import tomllib
from pathlib import Path

LIBRARY = Path(__file__).resolve().parents[1]
# Inside an installed wheel, or around the library in a checkout.
ROOT = LIBRARY / "_workspace" if (LIBRARY / "_workspace").is_dir() else LIBRARY.parents[1]
PROJECT = "pyproject.toml"
FIRST_SUBJECT = "Start a reprolm workspace"
TRAILER = "Reprolm-Release"
"""In the message of each commit that holds a release's files and none of the user's edits."""
_LIBRARY_NAME = "pipeline/reprolm"


def names(root: Path = ROOT) -> list[str]:
    """The files and folders of the release that lies at `root`."""
    project = tomllib.loads((root / PROJECT).read_text())
    return [*project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"], _LIBRARY_NAME]


def version(root: Path = ROOT) -> str:
    return tomllib.loads((root / PROJECT).read_text())["project"]["version"]


def message(subject: str) -> str:
    return f"{subject}\n\n{TRAILER}: {version()}"


def write(folder: Path) -> None:
    """Copy the installed release into `folder`."""
    skip = shutil.ignore_patterns("__pycache__", "_workspace")
    for name in names():
        source = LIBRARY if name == _LIBRARY_NAME else ROOT / name
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, folder / name, ignore=skip, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, folder / name)
