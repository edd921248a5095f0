"""The manual agrees with the product."""

import argparse
import re
import shlex
import shutil

from reprolm.cli import use
from reprolm.cli.main import COMMANDS
from reprolm.config import reference
from reprolm.core import params
from tests.driver import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_params_reference_is_current_and_explains_every_key():
    page = (ROOT / "docs/params.md").read_text()
    assert page == reference.page()
    assert [row for row in page.splitlines() if row.endswith("|  |")] == []


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_readme_leads_to_every_page_and_the_manual_shows_every_command():
    readme, manual = PAGES[0].read_text(), "".join(page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in COMMANDS if f"reprolm {name}" not in manual] == []


def test_pages_and_modules_are_named_where_they_are():
    library = ROOT / "pipeline/reprolm"
    modules = {name for page in PAGES for name in re.findall(r"`([a-z_/]+\.py)`", page.read_text())}
    assert [m for m in modules if not (library / m).exists() and not (ROOT / m).exists()] == []
    code = [*library.rglob("*.py"), *ROOT.glob("deploy/*/*"), *ROOT.glob("pipeline/conf/*.yaml")]
    code += [ROOT / "Makefile", ROOT / "Dockerfile.rocm"]
    pages = {name for path in code for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert [name for name in pages if not (ROOT / name).exists()] == []


def test_tutorial_trains_whole_epochs_of_the_readers_own_text_and_chats(cwd):
    shutil.copytree(ROOT / "pipeline/conf", cwd / "pipeline/conf")
    shutil.copy(ROOT / "params.yaml", cwd)
    parser = argparse.ArgumentParser()
    use.add_arguments(parser)
    for line in re.findall(r"^reprolm use (.+)", (ROOT / "docs/tutorial.md").read_text(), re.M):
        use.run(parser.parse_args(shlex.split(line, comments=True)))
    values = params.read_yaml(cwd / "params.yaml")
    assert values["corpus"] + values["sft"]["sources"] == list(values["sources"])
    for phase in ("pretrain", "sft"):
        assert values[phase]["steps"] is None
        assert values[phase]["epochs"] >= 1
