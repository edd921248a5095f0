import os
import signal

import pytest

from reprolm.runtime.launch import launch
from reprolm.runtime.settings import HardwareSettings, ParallelSettings
from tests.runtime.trials import LAUNCHES, Trial, alive

slow = pytest.mark.slow


def test_one_rank_works_in_this_process_and_hears_sigterm(tmp_path):
    seen, before = [], signal.getsignal(signal.SIGTERM)

    def work(world):
        os.kill(os.getpid(), signal.SIGTERM)
        seen.append((world.size, world.any(world.stop_requested)))

    launch(work, ParallelSettings(), HardwareSettings(device="cpu"), tmp_path)
    assert seen == [(1, [True])]
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with Trial(tmp_path_factory.mktemp("one machine")) as trial:
        works = ["look", "fill", "die", "train", "block"]
        # A cluster's profile may name an interface, which one machine must not use.
        trial.start(*LAUNCHES, "2", *works, GLOO_SOCKET_IFNAME="ib0")
        trial.stopped = trial.signal_when("train", 2, signal.SIGTERM)
        trial.killed = trial.signal_when("block", 2, signal.SIGKILL)
        yield trial


@slow
def test_ranks_of_one_machine_listen_on_loopback_only(trial):
    assert trial.read("look") == {"type": None}
    for rank in range(2):
        seen = trial.read(f"look-{rank}")
        assert seen["total"] == 1 + 2
        assert seen["listening"]
        assert set(seen["listening"]) <= {"127.0.0.1", "::1"}


@slow
def test_a_ranks_full_disk_comes_back_as_itself(trial):
    assert trial.read("fill") == {
        "type": "OSError",
        "message": "[Errno 28] No space left on device",
    }


@slow
def test_a_dead_rank_is_blamed_and_not_the_one_that_lost_its_connection(trial):
    assert trial.read("die")["message"].startswith("rank 1 was ended by signal 9")


@slow
def test_sigterm_lets_every_rank_save_at_the_same_step(trial):
    assert trial.read("train") == {"type": "Stopped", "message": "saved and stopped"}
    assert trial.read("saved-0")["step"] == trial.read("saved-1")["step"]


@slow
def test_no_rank_outlives_its_launcher(trial):
    assert not any(map(alive, trial.stopped + trial.killed))


@slow
def test_a_lone_rank_that_hangs_prints_its_stacks(tmp_path):
    with Trial(tmp_path) as trial:
        assert trial.start(*LAUNCHES, "1", "hang").wait(120) == 1
        assert "in stuck_in_a_kernel" in trial.output()
