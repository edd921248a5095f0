import shutil
from contextlib import chdir
from types import SimpleNamespace

import pytest

from reprolm.train.loop.runs import all_runs, short
from tests.data.chat import data
from tests.data.chat.data import chat
from tests.data.chat.templates import install
from tests.provenance.trace import lab
from tests.provenance.trace.lab import text

SOURCES = {
    "books": [text(n, 30 + 9 * n) for n in range(8)],
    "notes": [text(100 + n, 3 + n % 5) for n in range(12)],
    "web": [text(200 + n, 20) for n in range(7)],
}
SOURCES["web"] += [
    SOURCES["books"][2],
    {"text": text(300, 20), "split": "val"},
    f"{text(301, 9)}\nWrite to Jane.Doe@mail.example.org\x1b]52;c;aGk=\x07 soon\u202e, 你好\n世界",
]
MIX = {"books": 1.0, "notes": 0.7, "web": 0.3}
CHATS = [{"messages": chat(f"Say {n}é.", text(400 + n, 1 + n % 2))} for n in range(23)]
CHATS += [CHATS[3], {"messages": chat(text(450, 40), "Too late.")}]
PAIRS = [
    {"prompt": f"Pick {n}.", "chosen": text(500 + n, 1), "rejected": text(600 + n, 2)}
    for n in range(9)
]


@pytest.fixture(scope="package")
def _trained(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("traced")):
        install()
        lab.download(SOURCES)
        lab.run_filter(mask=["emails"])
        lab.tokenize()
        data.run({"one": CHATS[:9], "two": CHATS[9:]}, "sft", lab.LENGTH, 0.2, part_rows=6)
        data.run({"pairs": PAIRS}, "align", lab.LENGTH, part_rows=6)
        often = {"checkpoint_every": 2, "keep_last": 9}
        batches = {
            "pretrain": lab.train(steps=20, mix=MIX, seed=5, checkpoint_every=8, keep_last=9),
            "sft": lab.train("sft", steps=6, lora_rank=2, **often),
            "align": lab.train("align", steps=4, lr=1e-3, **often),
        }
        runs = {name: short(all_runs(name)[0].folder) for name in batches}
    return SimpleNamespace(folder=folder, batches=batches, runs=runs)


@pytest.fixture
def trained(_trained, cwd):
    """A copy of all three phases' data, runs and models, as the working folder."""
    shutil.copytree(_trained.folder, cwd, dirs_exist_ok=True)
    return _trained
