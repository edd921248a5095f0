"""Two recipes start as demos. Their lengths and their data go when one's own data comes."""

from collections.abc import Iterator
from typing import Any

from reprolm.config import overrides
from reprolm.config.compose import LENGTHS, composed
from reprolm.core import paths, phases
from reprolm.core.errors import say
from reprolm.core.params import look_up, read_yaml

_RECIPES = ("default", "finetune")
_DATA = ("sotu", "sotu-early", "demo-chat", "demo-pairs", "demo-guesses", "demo-digits")


def composed_without_demo(words: list[str]) -> dict[str, Any]:
    """As `composed`, less what is left of the demo in each phase to which the words bring data."""
    values = composed(words)
    named = [word.lstrip("+").partition("=")[0] for word in words]
    if not any(_left_over(values)):
        return values
    before = dict(_left_over(composed(list(filter(overrides.is_for_hydra, words)))))
    # What was there beside one's own data already is a choice, as is what the words set.
    more = [
        word
        for keys, word in _left_over(values)
        if keys not in before and not any(key in named for key in keys)
    ]
    if more:
        say(f"The demo's settings do not suit your own data, so this also sets {' '.join(more)}.")
    return composed([*more, *words]) if more else values


def mention_left_over(values: dict[str, Any]) -> None:
    """For settings that were edited by hand or given to `dvc exp run`, and so may be meant."""
    if words := " ".join(f"'{word}'" for _, word in _left_over(values)):
        say(f"Your own data runs under the demo's settings. To end those: reprolm use {words}")


def _left_over(values: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each demo setting that meets one's own data: its keys, and the word that ends it."""
    if values["recipe"] not in _RECIPES:
        return
    recipe = read_yaml(paths.root() / paths.CONF / f"recipe/{values['recipe']}.yaml")
    own = {name: _has_own_data(values, phase) for name, phase in phases.PHASES.items()}
    # From scratch, one's own chats need the demo's earlier phases. A published model needs none.
    ended = any(own.values()) and bool(look_up(values, "model.init_from"))
    for name, phase in phases.PHASES.items():
        key, lengths = phase.roles[0].key, tuple(f"{name}.{unit}" for unit in LENGTHS)
        steps = look_up(recipe, f"{name}.steps")
        is_demo_length = steps and look_up(values, f"{name}.steps") == steps
        ended = ended or own[name]
        if own[name] and is_demo_length:
            yield lengths, f"{name}.epochs=1"
        only_demo = (listed := _listed(values, key)) and all(each in _DATA for each in listed)
        if not (ended and only_demo) or look_up(values, f"{name}.mix"):
            continue
        if own[name] or phase.chat:
            yield (key,), f"{key}=[]"
        elif is_demo_length:
            yield from (((key, *lengths), word) for word in (f"{key}=[]", f"{name}.steps=0"))


def _has_own_data(values: dict[str, Any], phase: phases.Phase) -> bool:
    return any(name not in _DATA for role in phase.roles for name in _listed(values, role.key))


def _listed(values: dict[str, Any], key: str) -> list[Any]:
    """The values are not checked yet, so a list may be anything."""
    return found if isinstance(found := look_up(values, key), list) else []
