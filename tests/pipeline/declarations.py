"""What a stage's script reads, found from its source, and what dvc.yaml declares for it."""

import ast
import importlib
import shlex
from functools import cache
from pathlib import Path

from reprolm.core import params

LIBRARY = "pipeline/reprolm"
# Top to bottom. A package imports only from those after it.
LAYERS = (
    "cli", "study", "workspace", "doctor", "provenance", "config", "export", "evaluate", "train",
    "model", "data", "hub", "sandbox", "runtime", "tracking", "core",
)  # fmt: skip
# They decide no result, so no stage depends on them.
UNTRACKED = {"cli", "study", "workspace", "doctor", "config", "runtime", "tracking", "core"}


def stages(root):
    entries = params.read_yaml(root / "dvc.yaml")["stages"]
    return {name: entry.get("do", entry) for name, entry in entries.items()}


def script(entry):
    return next(word for word in shlex.split(entry["cmd"]) if word.startswith("stages/"))


def package(path):
    return path.split("/")[2] if path.startswith(LIBRARY) else None


@cache
def imports(root, path):
    """The library modules that a file imports anywhere in it."""
    names = []
    for node in ast.walk(ast.parse((root / path).read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    modules = (f"pipeline/{name.replace('.', '/')}.py" for name in names)
    return {module for module in modules if (root / module).is_file()}


def code_read(root, start):
    """The script, and the modules that it reaches without passing through an untracked package."""
    found = [start]
    for path in found:
        found += [m for m in imports(root, path) if m not in found and package(m) not in UNTRACKED]
    return set(found)


def undeclared_and_unread(root, entry):
    """The files that a stage reads and no dep covers, and the deps of which it reads no file."""
    read = code_read(root, script(entry))
    deps = [dep for dep in entry["deps"] if dep.startswith(("stages/", "pipeline/"))]
    covered = {dep: {path for path in read if Path(path).is_relative_to(dep)} for dep in deps}
    return read.difference(*covered.values()), {dep for dep in deps if not covered[dep]}


def params_read(root, start):
    """The keys of each class that the script passes to `stage.settings`."""
    tree, keys = ast.parse((root / start).read_text()), set()
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    homes = {alias.name: node.module for node in imports for alias in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "settings":
            name = node.args[0].id
            home = homes.get(name, f"stages.{Path(start).stem}")
            keys |= set(params.keys(getattr(importlib.import_module(home), name)))
    return keys


def params_declared(entry, every_key):
    names = entry.get("params", []) + entry.get("meta", {}).get("untracked", [])
    keys = set()
    for name in names:
        keys |= {key for key in every_key if f"{key}.".startswith(f"{name}.")} or {name}
    return keys
