"""Run reprolm and its peers side by side. The last line printed is the ratios, as JSON."""

import argparse
import importlib
import json
from pathlib import Path

from reprolm.core.errors import plain_errors
from reprolm.core.quiet import silence_dependencies


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=("data", "web", "train", "sft", "rl"))
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    arguments = parser.parse_args()
    silence_dependencies()
    with plain_errors():
        benchmark = importlib.import_module(f"benchmarks.{arguments.name}")
        print(json.dumps(benchmark.run(arguments.data.absolute())))


if __name__ == "__main__":
    main()
