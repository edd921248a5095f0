"""Check the settings, and write one small spec for each thing that comes from outside."""

from operator import attrgetter

from reprolm.config import benchmarks, branches, demo, pipeline, teacher_specs
from reprolm.config.eval_specs import pin_eval
from reprolm.config.exportable import check_exportable, pin_generation
from reprolm.config.frozen import require_removals_act
from reprolm.config.ignored_keys import check_ignored_keys
from reprolm.config.local_sources import hide_from_git
from reprolm.config.own_code import write_reward_spec
from reprolm.config.source_specs import write_specs
from reprolm.config.starts_spec import write_starts_spec
from reprolm.core import params, paths
from reprolm.core.errors import plain_errors
from reprolm.core.phases import PHASES, PRETRAIN, ROLES
from reprolm.core.quiet import silence_dependencies
from reprolm.doctor import detached_head
from reprolm.hub import starts
from reprolm.hub.pinning import pin
from reprolm.hub.published import MODEL_FILES, TOKENIZER_FILES
from reprolm.workspace import first_release


def main() -> pipeline.Params:
    """It changes nothing outside the working folder, so `reprolm why` can run it in another."""
    first_release.require_upgraded()
    values = params.read_yaml(paths.PARAMS)
    settings = pipeline.check(values, paths.PARAMS)
    benchmarks.remember_choice()
    lists = {role.name: attrgetter(role.key)(settings) for role in ROLES.values()}
    del lists["benchmarks"]
    cap = pipeline.TRIAL_DOCUMENTS if settings.trial else None
    write_specs(lists, settings.budgeted_sources, max_docs=cap)
    require_removals_act(settings.filter.model_dump())
    benchmarks.write_benchmarks(settings, values)

    model = settings.model
    pin(paths.MODEL_SPEC, "model.init_from", model.init_from, model.revision, MODEL_FILES)
    for name, phase in PHASES.items():
        branches.pin_branch(phase, getattr(settings, name).branch_from)
    _pin_tokenizer(settings)
    teacher_specs.pin_teachers(settings)
    write_reward_spec(settings.rl.reward)
    check_ignored_keys(settings)
    branches.check_branches(settings)
    pin_generation()
    check_exportable(settings)
    pin_eval(settings.eval, settings.trial)
    write_starts_spec()

    demo.mention_left_over(values)
    return settings


def _pin_tokenizer(settings: pipeline.Params) -> None:
    """The first that is set decides. With none, the stage trains one."""
    choices = (
        ("tokenizer.init_from", settings.tokenizer.init_from, settings.tokenizer.revision),
        ("model.init_from", settings.model.init_from, settings.model.revision),
        ("pretrain.branch_from", branches.parents_tokenizer(), None),
        teacher_specs.named(settings, PRETRAIN),
    )
    pin(paths.TOKENIZER_SPEC, *next((c for c in choices if c[1]), choices[0]), TOKENIZER_FILES)


if __name__ == "__main__":
    # This runs on every `dvc repro`, so it makes no MLflow run of its own.
    silence_dependencies()
    with plain_errors():
        detached_head.mend()
        starts.restore()
        hide_from_git(main())
