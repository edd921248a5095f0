import pytest

from reprolm.workspace.graph_merge import Conflict, merged


def test_the_users_stages_keys_and_deps_are_added_to_the_releases():
    base = {"a": {"cmd": "x", "deps": ["old", "mine to drop", "both"]}, "gone": {"cmd": "y"}}
    ours = base | {"a": {"cmd": "x", "deps": ["both", "mine", "old"], "frozen": True}, "own": {}}
    theirs = {"a": {"cmd": "z", "deps": ["new", "mine to drop", "both"]}}
    assert merged(base, ours, theirs) == {
        "a": {"cmd": "z", "deps": ["new", "both", "mine"], "frozen": True},
        "own": {},
    }


@pytest.mark.parametrize("theirs", [{"a": {"cmd": "z"}}, {}])
def test_a_key_that_both_changed_is_a_conflict(theirs):
    with pytest.raises(Conflict):
        merged({"a": {"cmd": "x"}}, {"a": {"cmd": "y"}}, theirs)
