"""Carrying a key that was added to a settings class into `dvc.yaml` and `base.yaml`."""

from ruamel.yaml import YAML

from reprolm.config.compose import USERS_OWN, base_layer, defaults
from reprolm.core import files, params, paths
from reprolm.core.errors import say
from reprolm.core.stage import declares
from reprolm.data.chat.settings import ChatParams, PairsParams, PromptsParams
from reprolm.data.tokenize.settings import TokenizerParams
from reprolm.train.phases.finetune_settings import SftParams
from reprolm.train.phases.preference_settings import AlignParams
from reprolm.train.phases.pretrain_settings import PretrainParams
from reprolm.train.phases.rl_settings import RlParams

# The stages that declare keys one by one. The others declare whole sections.
_READ_BY: dict[str, type[params.Settings]] = {
    "tokenizer": TokenizerParams,
    "chat": ChatParams,
    "pairs": PairsParams,
    "pretrain": PretrainParams,
    "sft": SftParams,
    "align": AlignParams,
    "prompts": PromptsParams,
    "rl": RlParams,
}
_BASE = paths.CONF / "base.yaml"


def declare_new_keys() -> None:
    """So that the field is the one place in which a key is written."""
    if paths.PIPELINE.exists() and (new := _undeclared()):
        yaml = YAML()
        yaml.width = 100
        yaml.indent(mapping=2, sequence=4, offset=2)
        graph = yaml.load(paths.PIPELINE)
        for stage, keys in new.items():
            graph["stages"][stage]["params"].extend(keys)
            say(f"{paths.PIPELINE}: {stage} now reads {', '.join(keys)}.")
        with files.atomic(paths.PIPELINE) as partial, partial.open("wb") as file:
            yaml.dump(graph, file)
    given, standard = params.read_yaml(_BASE), defaults(exclude=USERS_OWN)
    if dict(params.flatten(standard)).keys() - dict(params.flatten(given)).keys():
        files.write_text(_BASE, base_layer(given))


def _undeclared() -> dict[str, list[str]]:
    graph = params.read_yaml(paths.PIPELINE)["stages"]
    found = {
        stage: [key for key in params.keys(kind) if not declares(graph[stage], key)]
        for stage, kind in _READ_BY.items()
        if stage in graph
    }
    return {stage: keys for stage, keys in found.items() if keys}
