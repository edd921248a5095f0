"""HumanEval's problems, and pass@k as Chen et al. (2021) estimate it."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from reprolm.core.errors import UserError, say
from reprolm.evaluate import task_data
from reprolm.evaluate.pinned import commits_of
from reprolm.evaluate.settings import HUMANEVAL
from reprolm.sandbox import programs
from reprolm.sandbox.confined import PASSED

DATASET = "openai/openai_humaneval"
KEY = f"eval.task_data.{HUMANEVAL}"
# What follows a function's body is no part of the solution.
_STOPS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")


@dataclass(frozen=True)
class Problem:
    prompt: str
    test: str | None
    """None for a plain text to continue."""
    solution: str = field(default="", repr=False)
    """The published one, to look for in the training data. It is no part of the checksum."""

    def end(self, text: str) -> int | None:
        """Where the solution ends in what a model wrote, if it has."""
        stops = _STOPS if self.test else ()
        return min((text.index(stop) for stop in stops if stop in text), default=None)

    def program(self, solution: str) -> str:
        return f"{self.prompt}{solution}\n{self.test}\n"


def load(path: Path | None, key: str, tested: bool) -> list[Problem]:
    """Load problems from a file, a dataset's folder or the Hub. With `tested`, each needs tests."""
    if path is None or path.is_dir():
        try:
            with task_data.at_commits(commits_of([HUMANEVAL])):
                found = task_data.import_datasets().load_dataset(str(path or DATASET), split="test")
        except Exception as error:  # The client raises its HTTP library's beside its own.
            if path is None:
                raise task_data.Unavailable(HUMANEVAL, error, key) from None
            raise UserError(f"{key}: {path} is no dataset ({task_data.cause(error)}).") from None
        rows = {f"problem {number + 1}": row for number, row in enumerate(found)}
    else:
        rows = task_data.read_rows(path, key)
    problems = []
    for place, row in rows.items():
        code = tested or "entry_point" in row
        for column in ("prompt", "test", "entry_point") if code else ("prompt",):
            if not isinstance(row.get(column), str) or not row[column].strip():
                raise UserError(
                    f"{key}: {place} has no text in {column} (found: {', '.join(row)}). "
                    "HumanEval's columns are prompt, test and entry_point."
                )
        test = f"{row['test']}\ncheck({row['entry_point']})" if code else None
        # Most tokenizers join a newline to the indent after it. One at the end says "no indent".
        prompt = row["prompt"].rstrip() if code else row["prompt"]
        problems.append(Problem(prompt, test, str(row.get("canonical_solution") or "")))
    return problems


def pass_at(k: int, samples: int, passed: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold one that passed."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def grade(problems: list[Problem], solutions: list[list[str]], label: str) -> list[list[str]]:
    """Run each solution against its tests, and return the verdicts. Equal programs run once."""
    sources = [list(map(p.program, each)) for p, each in zip(problems, solutions, strict=True)]
    distinct = list(dict.fromkeys(program for each in sources for program in each))
    found = dict(zip(distinct, programs.run_all(distinct, label), strict=True))
    verdicts = [[found[program] for program in each] for each in sources]
    counts = Counter(verdict for each in verdicts for verdict in each)
    say(f"{label}: {', '.join(f'{n:,} {verdict}' for verdict, n in counts.most_common())}")
    return verdicts


def figures(verdicts: list[list[str]]) -> dict[str, float]:
    """Return pass@1, pass@10 and pass@100 with standard errors, as far as the samples allow."""
    found = {}
    for k in (k for k in (1, 10, 100) if k <= len(verdicts[0])):
        chances = [pass_at(k, len(each), each.count(PASSED)) for each in verdicts]
        found[f"pass@{k}"] = statistics.fmean(chances)
        if len(chances) > 1:
            found[f"pass@{k}_stderr"] = statistics.stdev(chances) / math.sqrt(len(chances))
    return found
