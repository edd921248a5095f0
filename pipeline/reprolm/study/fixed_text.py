"""Bits per byte on one text, for runs whose own validation data differ."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.compute as pc
import pyarrow.parquet as pq
from dvc.api import DVCFileSystem

from reprolm.core import dvc_files, files, paths
from reprolm.core.errors import UserError
from reprolm.core.phases import PHASES
from reprolm.evaluate.models import Model
from reprolm.study import held_out_text, tables
from reprolm.study.candidates import candidates
from reprolm.study.experiments import Trial
from reprolm.study.words import Values


def same_validation(trials: list[Trial]) -> bool:
    """Whether all validated on the same rows, so that their own figures compare."""

    def rows(trial: Trial) -> str:
        own, phase = trial.values[trial.stage], PHASES[trial.stage]
        read = _output(trial, phase.prepared_by, phase.data)
        how = [trial.values["model"]["length"], own["val_tokens"], own.get("document_masks")]
        return files.digest([read, how])

    return len(set(map(rows, trials))) == 1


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
    for trial in {_output(each, "filter", paths.CLEAN): each for each in trials}.values():
        stored = DVCFileSystem(rev=trial.commit)
        for part in stored.glob(f"/{paths.CLEAN}/train/*/*.parquet") if ids else ():
            with stored.open(part) as stream:
                found = pq.read_table(stream, columns=["id"], filters=pc.field("id").isin(ids))
            seen.update(found["id"].to_pylist())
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
        (candidate,) = candidates(trial.name)
        device, precision = trial.values["hardware"]["device"], trial.values["eval"]["precision"]
        with TemporaryDirectory(dir=paths.scratch(), prefix=".study-") as work:
            model = Model.load(trial.label, candidate.fetch(Path(work, "model")), device, precision)
            bits = held_out_text.bits(model, texts, trial.values["model"]["length"]).sum()
        files.write_json(path, float(bits) / sum(len(text.encode()) for text in texts))
    return files.read_json(path)
