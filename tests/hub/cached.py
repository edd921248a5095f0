"""Published models, for the slow tests that compare with them."""

from pathlib import Path

import pytest


def download(name, patterns=("*.json", "*.txt", "*.safetensors")):
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns))).absolute()
    except OSError as error:
        pytest.skip(f"the Hub did not serve {name}: {error}")
