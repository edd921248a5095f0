"""Whether the disks have room for what a run will write."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reprolm.doctor.finding import Finding
from reprolm.doctor.memory import gigabytes

Need = tuple[Path, float, float]
"""A folder, the bytes without which the work cannot end, and all that it may come to."""


@dataclass
class Disk:
    folder: Path
    free: int
    least: float = 0
    most: float = 0


def gather(needs: Iterable[Need]) -> list[Disk]:
    """The needs, added up for each file system."""
    disks: dict[int, Disk] = {}
    for folder, least, most in needs:
        there = next(path for path in (folder, *folder.parents) if path.exists())
        disk = disks.setdefault(there.stat().st_dev, Disk(there, shutil.disk_usage(there).free))
        disk.least, disk.most = disk.least + least, disk.most + most
    return list(disks.values())


def examine(disks: list[Disk], unknown: Sequence[str] = ()) -> Finding:
    """`unknown` names the sources whose size the needs only guess at."""

    def shown(disk: Disk, needed: float) -> str:
        return f"{disk.folder} has {gigabytes(disk.free)} free, for about {gigabytes(needed)}."

    remedy = (
        "Free some space (`reprolm disk --free`), keep fewer checkpoints (keep_last, "
        "keep_every), or point REPROLM_SCRATCH at a larger disk."
    )
    for disk in disks:
        if disk.free < disk.least:
            return Finding("disk", "failure", shown(disk, disk.least), remedy)
    for disk in disks:
        if disk.free < disk.most:
            return Finding("disk", "warning", shown(disk, disk.most), remedy)
    lines = [shown(disk, disk.most) for disk in disks]
    if unknown:
        lines.append(f"The size of {', '.join(unknown)} is unknown, and may be far more.")
    return Finding("disk", "ok", " ".join(lines))
