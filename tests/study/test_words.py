from copy import deepcopy

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from reprolm.config.compose import defaults
from reprolm.config.sizing import at_depth
from reprolm.model.settings import ModelSettings
from reprolm.study import words


def test_only_commas_outside_brackets_and_quotes_part_values():
    assert words.choices("corpus=[a],[a,b]") == ["corpus=[a]", "corpus=[a,b]"]
    assert words.choices("k={a:1,b:2},'x, y',it's,null") == [
        *("k={a:1,b:2}", "k='x, y'", "k=it's", "k=null")
    ]


@given(
    st.text("a1e. ,=[{'\"\\好:null"),
    st.dictionaries(st.sampled_from(["a.b", "c-d"]), st.floats(0, 1)),
)
def test_hydra_reads_the_changes_back(text, mix):
    old = defaults()
    old["pretrain"]["mix"], old["sources"] = {"a.b": 1.0}, {"x.y": {"path": "p", "max_docs": 1}}
    new = deepcopy(old)
    new["sft"]["system"], new["pretrain"]["mix"] = text, mix or None
    new["sources"]["x.y"]["path"], new["eval"]["prompts"] = text, [text, "true"]
    config, typed = OmegaConf.create(old), [f"++{word}" for word in words.changes(old, new)]
    ConfigLoaderImpl._apply_overrides_to_config(
        OverridesParser.create().parse_overrides(typed), config
    )
    assert OmegaConf.to_container(config) == new


def test_a_depth_keeps_the_proportions_and_always_gives_a_valid_shape():
    values = defaults()
    values["pretrain"]["optimizer"] = "muon"
    values["model"] |= {"family": "qwen3_moe", "layers": 12, "heads": 12, "kv_heads": 4}
    values["model"] |= {"width": 768, "experts": 4, "active_experts": 2, "expert_layers": [5, 11]}
    assert at_depth(values, 12)["model"] == values["model"]
    twice = at_depth(values, 24)
    assert [twice["model"][key] for key in ("width", "kv_heads", "ffn")] == [1536, 8, 1408]
    assert twice["pretrain"]["base_width"] == 768
    for depth in range(1, 30):
        shape = ModelSettings(**at_depth(values, depth)["model"])
        assert shape.width // shape.heads == 64
