"""What a study ends in: a table, its verdict in words, a page of plots and a line to adopt."""

import csv
import html
import io
from dataclasses import dataclass, field
from pathlib import Path

from reprolm.core import files
from reprolm.study import plots
from reprolm.study.words import use_line

_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em}"
    "td,th{padding:2px 12px;text-align:left;border-bottom:1px solid #ddd}table{border-spacing:0}"
    "svg{max-width:100%;height:auto}pre{white-space:pre-wrap;background:#f4f4f4;padding:1em}"
)


@dataclass
class Findings:
    title: str
    table: list[list[str]]
    """The first row is the header."""
    sentences: list[str]
    panels: dict[str, plots.Panel]
    adopt: list[str] = field(default_factory=list)
    """The KEY=VALUE words of the answer, if there is one."""

    def write(self, folder: Path) -> None:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(self.table)
        files.write_text(folder / "table.csv", text.getvalue())
        files.write_text(folder / "page.html", self._page())

    def _page(self) -> str:
        def tagged(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = (tagged("td" if number else "th", row) for number, row in enumerate(self.table))
        drawing = plots.svg(self.panels, columns=2)
        return (
            f'<!doctype html><meta charset="utf-8">{tagged("title", [self.title])}'
            f"<style>{_STYLE}</style>{tagged('h1', [self.title])}{tagged('p', self.sentences)}"
            + tagged("pre", [use_line(self.adopt)] * bool(self.adopt))
            + drawing[drawing.index("<svg") :]
            + f"<table><tr>{'<tr>'.join(rows)}</table>"
        )
