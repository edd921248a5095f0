"""`reprolm fetch`"""

import argparse
import sys

from reprolm.config import pipeline
from reprolm.core import params, paths
from reprolm.core.errors import UserError
from reprolm.core.params import flatten
from reprolm.core.phases import ROLES, TAUGHT
from reprolm.hub import published, teachers
from reprolm.runtime import job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With HF_HUB_OFFLINE=1 it shows whether the models and eval sets are all here."


def run(arguments: argparse.Namespace) -> None:
    values = params.read_yaml(paths.PARAMS)
    settings = pipeline.check(values, paths.PARAMS)
    listed = dict(flatten(values))
    # The benchmarks' stage is always there, as it also fetches eval's tasks.
    stages = [r.download for r in ROLES.values() if listed.get(r.key) or r.name == "benchmarks"]
    if code := job.run([sys.executable, "-m", "dvc", "repro", "resolve", *stages]):
        sys.exit(code)

    from huggingface_hub import constants

    from reprolm.config.eval_prefetch import prefetch

    try:
        published.fetch(paths.MODEL_SPEC, published.WHOLE_MODEL)
        published.fetch(paths.TOKENIZER_SPEC, published.TOKENIZER_FILES)
        for phase in TAUGHT:
            published.fetch(phase.teacher_spec, teachers.FILES)
        prefetch(settings.eval)
    except UserError as error:
        if not constants.HF_HUB_OFFLINE:
            raise
        raise UserError(
            f"{error}\nHF_HUB_OFFLINE is set. Run `reprolm fetch` without it on a machine that has "
            f"internet, with HF_HOME={constants.HF_HOME}."
        ) from None
    print(
        f"All is here: the sources in {paths.RAW}, and any models and eval sets in "
        f"{constants.HF_HOME}. A node with no internet needs to see both, and HF_HUB_OFFLINE=1."
    )
