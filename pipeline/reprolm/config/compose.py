"""Hydra's composition, as `dvc exp run` does it, for `reprolm use`."""

import re
from collections.abc import Iterator
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reprolm.config import overrides
from reprolm.config.pipeline import Params
from reprolm.config.render import render
from reprolm.core import credentials, params, paths, phases
from reprolm.core.errors import UserError

LENGTHS = ("steps", "tokens", "epochs")
# No recipe resets these. A filter that one undid would put private text back into training.
USERS_OWN: dict[str, Any] = {
    "sources": True,
    "hardware": True,
    "filter": {"remove", "protected", "mask", "licenses"},
}


def defaults(exclude: dict[str, Any] | None = None) -> dict[str, Any]:
    # Not validated: the defaults name no corpus, which is for a recipe to choose.
    return Params.model_construct().model_dump(exclude=exclude)


def composed(words: list[str]) -> dict[str, Any]:
    """`params.yaml` under the typed words, with defaults for any key that it lacks."""
    params.read_yaml(paths.PARAMS)  # For its message, when the file is missing or broken.
    given = [overrides.parse(word) for word in words if not overrides.is_for_hydra(word)]
    try:
        with initialize_config_dir(str(paths.CONF.absolute()), version_base=None):
            layers = compose("config", list(filter(overrides.is_for_hydra, words)))
        config = OmegaConf.merge(defaults(), layers)
        for key, value in [*_other_lengths(dict(given)), *given]:
            try:
                OmegaConf.update(config, key, value, force_add=True)
            except (ValueError, TypeError) as error:  # Such as a key within a list.
                cause = str(error).partition("\n")[0]
                raise UserError(f"{key} is not a setting that takes this ({cause}).") from None
        _refuse_variables(cast(dict[str, Any], OmegaConf.to_container(config)))
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        hint = params.suggest(name, list(error.options or []))
        raise UserError(f"there is no {group} named {name}. {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(credentials.stripped(" ".join(str(error).splitlines()[:2]))) from None


def _other_lengths(given: dict[str, Any]) -> Iterator[tuple[str, None]]:
    """A phase has one length, so a new one replaces the old, whatever its unit."""
    for phase in phases.PHASES:
        keys = [f"{phase}.{unit}" for unit in LENGTHS]
        if any(given.get(key) is not None for key in keys):
            yield from ((key, None) for key in keys)


def _refuse_variables(values: dict[str, Any]) -> None:
    for key, value in params.flatten(values):
        if re.search(r"\$\{\s*oc\.env\b", str(value)):
            raise UserError(
                f"{key} reads a variable with oc.env, whose value would be written to "
                f"{paths.PARAMS} and git. Give a secret URL as env:NAME, and let the shell expand "
                "a variable that is no secret."
            )


def base_layer(given: dict[str, Any] | None = None) -> str:
    """The text of `conf/base.yaml`, which every recipe starts from, with any `given` values."""
    values: Any = OmegaConf.to_container(OmegaConf.merge(defaults(exclude=USERS_OWN), given or {}))
    header = (
        "# @package _global_\n"
        "# The default of every key that a recipe resets. To write this file again:\n"
        "#   python -m reprolm.config.compose > pipeline/conf/base.yaml\n"
    )
    return header + render(Params, values, comments=False)


if __name__ == "__main__":
    print(base_layer(), end="")
