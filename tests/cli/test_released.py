"""What the first release offered is still on offer."""

import argparse
import importlib

from reprolm.cli.main import COMMANDS
from reprolm.core import files
from tests.driver import ROOT


def surface():
    """Each command with its arguments, flags and choices. v1/commands.json is this, of 38c05d5."""

    def words(parser):
        for action in parser._actions:
            yield from action.option_strings or [action.metavar or action.dest]
            for choice in action.choices or ():
                yield f"{action.dest}={choice}"
                if isinstance(action, argparse._SubParsersAction):
                    yield from (f"{choice} {word}" for word in words(action.choices[choice]))

    found = {}
    for name in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"reprolm.cli.{name}").add_arguments(parser)
        found[name] = list(words(parser))
    return found


def test_every_released_command_takes_the_same_arguments():
    released, now = files.read_json(ROOT / "tests/fixtures/v1/commands.json"), surface()
    assert len(released) == 14
    assert {name: set(released[name]) - set(now[name]) for name in released} == {
        name: set() for name in released
    }
