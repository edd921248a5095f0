"""A filter that reuses the shards of its last run."""

import random

from reprolm.data.filter import first_pass
from reprolm.data.filter.rule_sets import SourceRules
from reprolm.runtime.reuse import Reuse
from tests.data.filter.conftest import prose, words


def test_any_change_gives_the_bytes_of_a_run_from_nothing(run_filter, tmp_path):
    chance = random.Random(0)

    def documents(count):
        """Many are exact or near copies of others, in any source."""
        seeds = chance.choices(range(25), k=count)
        return [" ".join(words(seed, chance.choice([95, 98, 100]))) for seed in seeds]

    sources, settings = {"m": documents(20)}, {"part_rows": 6}
    own = {"own.py:keeps": "def keeps(text): return 'w3x' not in text"}
    changes = [
        lambda: None,
        lambda: sources["m"].extend(documents(5)),
        lambda: sources.update({"a": documents(9), "m": sources.pop("m")}),
        lambda: settings.update(remove=["m/7"]),
        lambda: sources["a"].insert(0, prose(99)),
        lambda: settings.update(protected=[" ".join(words(4, 40))]),
        lambda: settings.update(rules={"m": SourceRules(list(own), own)}),
        lambda: settings.update(similarity=0.96, val_share=0.3),
        lambda: settings.update(examples=([prose(n) for n in range(12)], documents(40))),
        lambda: sources.pop("a"),
    ]
    for change in changes:
        change()
        reused = run_filter(sources, reuse=Reuse(tmp_path / "kept", 1), **settings)
        fresh = run_filter(sources, **settings)
        assert (reused.checksums, reused.figures) == (fresh.checksums, fresh.figures)


def test_only_new_parts_damaged_shards_and_other_code_are_scanned(
    run_filter, tmp_path, monkeypatch
):
    scanned, scan = [], first_pass.scan
    monkeypatch.setattr(first_pass, "scan", lambda t, out: scanned.append(t) or scan(t, out))

    def count(documents, version=1):
        scanned.clear()
        texts = list(map(prose, range(documents)))
        run_filter(texts, part_rows=5, reuse=Reuse(tmp_path / "kept", version))
        return len(scanned)

    assert [count(20), count(20), count(23)] == [4, 0, 1]
    next(tmp_path.glob("kept/*/verdicts")).write_bytes(b"")
    assert [count(23), count(23, version=2)] == [1, 5]
