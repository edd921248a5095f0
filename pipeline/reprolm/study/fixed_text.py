"""Bits per byte on one text, for runs whose own validation data differ."""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.compute as pc
import pyarrow.parquet as pq
from dvc.api import DVCFileSystem

from reprolm.core import dvc_files, files, paths
from reprolm.core.errors import UserError
from reprolm.core.phases import PHASES, PRETRAIN, SFT
from reprolm.evaluate.models import Model
from reprolm.study import held_out_text, tables
from reprolm.study.candidates import from_commit
from reprolm.study.experiments import Trial
from reprolm.study.words import Values


def comparable(trials: list[Trial], metric: str) -> bool:
    """Whether this figure means the same in each: on the same rows, and by the same formula."""
    if (stage := trials[0].stage) == "eval" and "tasks." in metric:
        return True
    phase = PHASES.get(stage) or (SFT if metric.endswith("chat_loss") else PRETRAIN)

    def meaning(trial: Trial) -> str:
        own = trial.values[phase.name]
        keys = ["document_masks", "reward", "temperature", *["beta"] * (metric != "val_accuracy")]
        sizes = [trial.values["model"]["length"], trial.values[stage]["val_tokens"]]
        rows = _output(trial, phase.prepared_by, phase.data)
        return files.digest([rows, sizes, *map(own.get, keys)])

    return len(set(map(meaning, trials))) == 1


def _output(trial: Trial, stage: str, path: Path) -> str:
    outs = dvc_files.locked_at(str(trial.commit))[stage]["outs"]
    return next(out["md5"] for out in outs if out["path"] == str(path))


def texts(file: Path | None, trials: list[Trial], values: Values) -> list[str]:
    """Those of a file; or else the workspace's held-out documents that no run could train on."""
    if file:
        return tables.texts(file)
    documents = held_out_text.documents(values["eval"]["val_tokens"])
    ids = [document.id.partition(" from character ")[0] for document in documents]
    seen: set[str] = set()
    filtered = {_output(each, "filter", paths.CLEAN): each.commit for each in trials}
    # What one filter dropped as a copy of a held-out document, another may have kept.
    places = {paths.CLEAN / "train" / "*": "id", paths.DROPPED / "*": "match"}
    for commit, folder in product(filtered.values() if ids else (), places):
        stored, column = DVCFileSystem(rev=commit), places[folder]
        for part in (
            stored.glob(f"/{folder}/*.parquet") if column == "id" or len(filtered) > 1 else ()
        ):
            with stored.open(part) as stream:
                found = pq.read_table(stream, columns=[column], filters=pc.field(column).isin(ids))
            seen.update(found[column].to_pylist())
    if not (unseen := [d.text for d, id in zip(documents, ids, strict=True) if id not in seen]):
        raise UserError(
            "these runs differ in their validation data, and the workspace has no held-out text "
            "that none has trained on. Run `dvc repro filter`, or add --text FILE. The runs are "
            "kept."
        )
    return unseen


def bits_per_byte(trial: Trial, texts: list[str], scores: Path) -> float:
    """`scores` is a folder in which each result is kept."""
    if not (path := scores / f"{files.digest([trial.commit, texts])[:16]}.json").exists():
        device, precision = trial.values["hardware"]["device"], trial.values["eval"]["precision"]
        with TemporaryDirectory(dir=paths.scratch(), prefix=".study-") as work:
            folder = from_commit(trial.name, str(trial.commit), Path(work, "model"), trial.stage)
            model = Model.load(trial.label, folder, device, precision)
            bits = held_out_text.bits(model, texts, trial.values["model"]["length"]).sum()
        files.write_json(path, float(bits) / sum(len(text.encode()) for text in texts))
    return files.read_json(path)
