from collections import Counter

from reprolm.config import catalogue
from reprolm.config.source_specs import write_specs


def test_it_has_reasonborns_25_datasets_by_their_priorities():
    ranks = Counter(entry.priority for entry in catalogue.entries().values() if entry.priority)
    assert ranks == {1: 10, 2: 12, 3: 3}


def test_selecting_by_priority_never_gives_the_benchmark():
    assert catalogue.entries()["hle"].priority == 1
    assert [len(catalogue.by_priority(limit)) for limit in (0, 1, 2, 3)] == [0, 9, 21, 24]
    assert "hle" not in catalogue.by_priority(3)
    assert catalogue.by_priority(3)[:9] == catalogue.by_priority(1)


def test_every_selected_source_says_where_it_is_and_which_columns_are_text(cwd, monkeypatch):
    monkeypatch.setattr("reprolm.config.source_specs.hub_commit", lambda *_: "a commit")
    names = catalogue.by_priority(3)
    write_specs({"corpus": names}, {})
    sources = [catalogue.entries()[name].source for name in names]
    assert all(source.huggingface and (source.text or source.blobs) for source in sources)
    assert len(list(cwd.glob("data/specs/corpus/*.json"))) == 24
