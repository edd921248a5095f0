"""The telemetry and update checks of our dependencies, all turned off."""

import os
import sys

_SWITCHES = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def silence_dependencies() -> None:
    """Call before importing them; child processes inherit it."""
    for name, value in _SWITCHES.items():
        os.environ.setdefault(name, value)
    if not sys.stderr.isatty():  # The Hub client draws its bars into log files too.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
