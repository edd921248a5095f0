"""What a check found."""

import os
from dataclasses import dataclass
from typing import Literal

OVERRULE = "REPROLM_IGNORE"
Status = Literal["ok", "skipped", "warning", "failure"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    seen: str
    remedy: str = ""

    @property
    def stops(self) -> bool:
        """Whether it is a failure that the user has not overruled. A check can be wrong."""
        overruled = os.environ.get(OVERRULE, "").replace(",", " ").split()
        return self.status == "failure" and self.check not in overruled

    def __str__(self) -> str:
        return f"{self.check}: {self.seen} {self.remedy}".strip()
