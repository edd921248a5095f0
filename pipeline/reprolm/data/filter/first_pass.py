"""Judging every document by itself: the classifier, the scan of each part, and what they found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from reprolm.core import files
from reprolm.core.errors import say, warn
from reprolm.data.filter import limits, quality
from reprolm.data.filter.parts import Part, PartOutputs, list_parts, source_checksums
from reprolm.data.filter.protected import Protected
from reprolm.data.filter.rule_sets import CODE, WEB, SourceRules
from reprolm.data.filter.scan import Scan, read_scores, renumber, scan
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.filter.shuffle import runs_in
from reprolm.runtime.executor import Executor

_WEAK_AUC = 0.6


@dataclass(frozen=True)
class Judges:
    """What judges a corpus beyond `filter`'s own keys."""

    rules: Mapping[str, SourceRules] = field(default_factory=dict)
    good: Sequence[Path] = ()
    bad: Sequence[Path] = ()

    def rules_of(self, source: str) -> SourceRules:
        return self.rules.get(source, SourceRules())

    def examples(self) -> list[Any]:
        return [list(source_checksums(list(side)).values()) for side in (self.good, self.bad)]


class FirstPass:
    def __init__(
        self,
        parts: list[Part],
        settings: FilterSettings,
        judges: Judges,
        executor: Executor,
        work: Path,
    ) -> None:
        self._parts, self._settings, self._judges = parts, settings, judges
        self._executor, self._work = executor, work
        self.outputs = PartOutputs(work / "scan")
        self.outputs.index(parts)
        self.quality: dict[str, Any] = {}
        """The classifier's figures, if there is one."""
        self.least_score = 0
        self._results: dict[str, Any] = {}

    def run(self, protected: Protected, protecting: Any, removed: Path | None) -> None:
        """`protecting` is a checksum of the protected sources."""
        classifier, settings = self._classifier(), self._settings
        # The share to keep and the validation share act after the scan.
        common = [settings.model_dump(exclude={"val_share", "quality"}), protecting]
        listed = removed and files.sha256(removed)

        def content(task: Scan) -> list[Any]:
            examples = task.classifier and self._judges.examples()
            # A verdict of removal holds document numbers.
            removal = listed and [listed, task.part.first]
            return [task.part.checksum, common, vars(task.rules), examples, removal]

        tasks = {}
        for part in self._parts:
            rules = self._judges.rules_of(part.source)
            exempt = CODE in (rules.names or ()) or part.source in settings.quality.good
            tasks[part.name] = Scan(
                part, settings, protected, removed, rules, None if exempt else classifier
            )
        self._warn_of_idle_limits()
        self._results = self._executor.run(scan, tasks, self.outputs.folder, content)
        if classifier:
            histogram = np.zeros(quality.LEVELS, np.int64)
            for part in self._parts:
                histogram += np.bincount(read_scores(self.outputs, part), minlength=quality.LEVELS)
            self.least_score = quality.threshold(histogram, settings.quality.keep)
            self.quality["threshold"] = round(self.least_score / quality.LEVELS, 4)

    def _warn_of_idle_limits(self) -> None:
        idle = set(self._settings.limits or ())
        for part in self._parts if idle else ():
            sets = self._judges.rules_of(part.source).sets(pq.read_schema(part.path).names)
            idle.difference_update(limits.WEB if WEB in sets else ())
            idle.difference_update(limits.CODE if CODE in sets else ())
        for name in sorted(idle):
            warn(f"filter.limits.{name} has no effect, as no source has its set in `rules`.")

    def _classifier(self) -> Path | None:
        judges, mask, folder = self._judges, self._settings.mask, self._work / "quality"
        if not (judges.good and self._parts):
            return None
        task = quality.Training(list_parts(list(judges.good)), list_parts(list(judges.bad)), mask)
        results = self._executor.run(
            quality.train, {"model": task}, folder, lambda _: [judges.examples(), mask]
        )
        self.quality = found = results["model"]
        say(
            f"filter: the classifier tells {found['good']:,} good from {found['bad']:,} bad "
            f"documents with a held-out AUC of {found['auc']:.3f}."
        )
        if found["auc"] < _WEAK_AUC:
            warn("that is little better than chance, so what it drops is nearly arbitrary.")
        return folder / "model"

    def runs(self) -> tuple[dict[Path, int], ...]:
        """The sorted runs of content hashes, and those of band keys, with their sizes."""
        moved = {
            part.name: (self.outputs.folder / part.name, self._results[part.name], part.first)
            for part in self._parts
            if self._results[part.name]["first"] != part.first
        }
        renumbered = self._work / "renumbered"
        self._executor.run(renumber, moved, renumbered)

        def of(kind: str) -> dict[Path, int]:
            found: dict[Path, int] = {}
            for name, result in self._results.items():
                home = renumbered if name in moved else self.outputs.folder
                found |= runs_in(home, {name: result[kind]})
            return found

        return of("contents"), of("bands")

    def languages(self, source: str) -> dict[str, float]:
        """Each language's share of the source's documents as they were read, from a sample."""
        counts = Counter[str]()
        for part in (part for part in self._parts if part.source == source):
            counts.update(self._results[part.name]["languages"])
        ranked = sorted(counts.items(), key=lambda each: (-each[1], each[0]))
        return {name: round(count / counts.total(), 3) for name, count in ranked}
