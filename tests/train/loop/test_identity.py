"""Which settings a run's fingerprint covers."""

import shutil
from typing import Annotated

import pytest
import torch
from pydantic import create_model

from reprolm.config.branches import pin_branch
from reprolm.core import files, marks, params, paths
from reprolm.core.phases import PHASES, TAUGHT
from reprolm.train.loop.identity import Inputs, identity_of
from reprolm.train.loop.planning import on_device
from reprolm.train.loop.runs import all_runs
from reprolm.train.phases import finetune, pretrain
from reprolm.train.phases.distillation import taught
from reprolm.train.phases.finetune_settings import SftParams
from reprolm.train.phases.objectives import objective_of
from reprolm.train.phases.preference_settings import AlignParams
from reprolm.train.phases.pretrain_settings import PretrainParams
from reprolm.train.phases.rl_settings import RlParams

pytestmark = pytest.mark.usefixtures("first_release")
KINDS = {"pretrain": PretrainParams, "sft": SftParams, "align": AlignParams, "rl": RlParams}


def changed(settings, changes):
    """With other values for these dotted keys, and no validation."""
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        value = changed(getattr(settings, name), {rest: value}) if rest else value
        settings = settings.model_copy(update={name: value})
    return settings


def planned(phase, changes=None, kind=None):
    kind = kind or KINDS[phase]
    stored = params.read_yaml(paths.PARAMS)
    values = params.select(kind, {"rl": stored["sft"]} | stored)
    settings = changed(params.validate(kind, values, phase), changes or {})
    if phase == "pretrain":
        return pretrain.plan(settings)
    objective = objective_of(PHASES[phase], getattr(settings, phase).model_dump())
    if PHASES[phase] in TAUGHT:
        objective = taught(PHASES[phase], settings.sft.teacher_weight, objective)
    return finetune.plan(PHASES[phase], settings, objective)


def identity(*arguments, **options):
    job, inputs = planned(*arguments, **options)
    return identity_of(on_device(job, torch.device("cpu")), inputs)


def with_key(section, name, annotation, default):
    """Pretraining's settings, as a later release might have them."""
    field = {name: (annotation, default)}
    if section:
        inner = create_model("Later", __base__=params.section(PretrainParams, section), **field)
        field = {section: (inner, ...)}
    return create_model("LaterParams", __base__=PretrainParams, **field)


@pytest.mark.parametrize(("phase", "count"), [("pretrain", 2), ("sft", 1), ("align", 2)])
def test_runs_of_the_first_release_keep_their_fingerprints(phase, count):
    assert len(all_runs(phase)) == count
    for run in all_runs(phase):
        theirs = run.facts()["identity"]
        ours = identity(phase, {f"{phase}.steps": theirs["steps"]})
        assert ours == theirs and files.digest(ours).startswith(run.folder.parent.name)

        def in_epochs(beyond, drop_last, theirs=theirs):
            epochs = (theirs["steps"] * theirs["batch"] + beyond) / sum(theirs["mix"].values())
            length = {"steps": None, "epochs": epochs, "drop_last": drop_last}
            return identity(phase, {f"{phase}.{key}": value for key, value in length.items()})

        assert in_epochs(0.5, False) == in_epochs(1.5, True) == theirs != in_epochs(-0.5, False)


def test_a_starting_model_takes_the_place_of_the_shape_as_in_the_first_release():
    job, inputs = planned("pretrain")
    scratch = identity_of(job, inputs)
    started = identity_of(job, Inputs(inputs.settings, inputs.entries | {"model.start": "abc"}))
    rest = {key: value for key, value in scratch.items() if not key.startswith("model.")}
    assert started == rest | {"model.start": "abc"}


@pytest.mark.parametrize("section", ["", "pretrain", "model", "parallel", "hardware"])
def test_a_new_key_counts_unless_it_is_marked(section):
    key, before = f"{section}.dropout".lstrip("."), identity("pretrain")

    def differs(annotation, value):
        kind = with_key(section, "dropout", annotation, 0.0)
        return identity("pretrain", {key: value}, kind) != before

    assert differs(float, 0.0)
    assert not differs(Annotated[float, marks.HARMLESS], 0.1)
    added = Annotated[float, marks.Added(before=0.0)]
    assert (differs(added, 0.0), differs(added, 0.1)) == (False, True)


def test_a_key_with_the_name_of_a_checksum_is_refused():
    with pytest.raises(ValueError, match="would hide the entry tokenizer"):
        identity("pretrain", kind=with_key("pretrain", "tokenizer", str, "a"))


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("phase", PHASES)
def test_every_key_changes_the_identity_or_is_marked(phase):
    # The first release had neither prompts nor teachers.
    shutil.copytree(paths.CHAT / "sft", paths.CHAT / "rl")
    if PHASES[phase] in TAUGHT:
        teacher = {"key": "teacher", "name": "models/pretrain", "files": {}}
        files.write_json(PHASES[phase].teacher_spec, teacher)
        files.write_json(paths.TOKENIZER_SPEC, {"name": None})
    job, inputs = planned(phase)
    before, kind, through = identity_of(job, inputs), KINDS[phase], {}
    for key in params.keys(kind):
        section, _, name = key.rpartition(".")
        found = marks.marks_of(params.section(kind, section) if section else kind, name)
        settings = changed(inputs.settings, {key: "another"})
        other = job.changed(**{name: "another"}) if section == phase else job
        counts = identity_of(other, Inputs(settings, inputs.entries)) != before
        if found and isinstance(found[0], marks.Through):
            through[key] = found[0].entry
        assert counts != (marks.HARMLESS in found or key in through), key

    # For each key that counts through an entry: its other value, and the settings that it needs.
    no_steps, lora = {f"{phase}.steps": None}, {f"{phase}.lora_rank": 2}
    best = {f"{phase}.keep_best": True, f"{phase}.val_every": 1}
    trials = {
        "trial": (True, {}),
        "hardware.precision": ("bf16", {f"{phase}.precision": "auto"}),
        "steps": (77, {}),
        "tokens": (10**6, no_steps | {f"{phase}.tokens": 10**5, f"{phase}.epochs": None}),
        "epochs": (90.0, no_steps | {f"{phase}.epochs": 40.0}),
        "drop_last": (True, no_steps | {f"{phase}.epochs": 1.0, f"{phase}.batch": 9999}),
        "document_masks": (True, {}),
        "mix": (dict.fromkeys(before["mix"], 3.0), {}),
        "skip_steps": (2, {f"{phase}.steps": 77}),
        "keep_best": (False, best),
        "val_every": (2, best),
        "val_tokens": (2, best),
        "lora_targets": (["q_proj"], lora),
        "lora_rank": (4, lora),
        "lora_alpha": (1.0, lora),
        "lora_embeddings": (False, lora),
        "teacher_weight": (1.0, {}),
    }
    for key, entry in through.items():
        value, needs = trials[key.removeprefix(f"{phase}.")]
        needs = {"hardware.precision": "fp32"} | needs
        if key == "sft.lora_embeddings":  # A base model cannot do without them.
            continue
        if key == "rl.skip_steps":  # The first release has no such run to branch from.
            continue
        saved = sorted(paths.scratch().glob(f"{phase}/*/*/step-*"), key=lambda path: path.name)
        pin_branch(PHASES[phase], str(saved[0]) if entry == "skip" else None)
        other = identity(phase, needs | {key: value})
        assert other.get(entry) != identity(phase, needs)[entry], key
