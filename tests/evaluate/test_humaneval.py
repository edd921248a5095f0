from itertools import combinations
from pathlib import Path

import psutil
import pytest
from scipy.stats import sem

from reprolm.core.errors import UserError
from reprolm.evaluate import humaneval
from reprolm.sandbox import programs
from reprolm.sandbox.programs import Limits
from tests.driver import wait_for
from tests.evaluate.small import problem, write_rows

pytestmark = pytest.mark.usefixtures("cwd")


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        ("print('你好'); assert 1 + 1 == 2", "passed"),
        ("assert 1 + 1 == 3", "failed"),
        ("def broken(:\0", "failed"),
        ("raise SystemExit(0)", "failed"),
        ("import os; os._exit(0)", "failed"),
        ("input()", "failed"),
        ("while True:\n try: pass\n except BaseException: pass", "out of time"),
        ("held = bytearray(2**29)", "out of memory"),
        ("while True: print('spam' * 999)", "too much output"),
        ("open('big', 'wb').write(bytes(2**22))", "too much output"),
    ],
)
def test_a_program_passes_only_by_reaching_its_end_within_the_limits(program, verdict):
    assert programs.run(program, Limits(cpu_seconds=1, memory_bytes=2**28)) == verdict


def test_a_program_that_waits_is_stopped():
    assert programs.run("import time; time.sleep(999)", Limits(wall_seconds=1)) == "out of time"


def test_a_program_has_no_secrets_and_leaves_no_files_or_processes(cwd, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made up")
    program = f"""
import os, time
assert "HF_TOKEN" not in os.environ and not os.listdir()
open("litter", "w").close()
try:
    child = os.fork() or time.sleep(999)
except BlockingIOError:  # Only root may fork.
    child = 0
with open({str(cwd / "seen")!r}, "w") as seen:
    print(child, os.getcwd(), file=seen)
"""
    assert programs.run(program) == "passed"
    child, scratch = (cwd / "seen").read_text().strip().split(" ", 1)
    assert not Path(scratch).exists()

    def ended():
        try:
            return child == "0" or psutil.Process(int(child)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(ended)


def test_an_interpreter_that_cannot_start_is_an_error_and_no_score_of_zero(monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    with pytest.raises(UserError, match="generated code cannot be run here"):
        programs.run_all(["pass"], "test")


def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_pass():
    for passed in range(7):
        for k in (1, 2, 6):
            draws = list(combinations([True] * passed + [False] * (6 - passed), k))
            expected = sum(map(any, draws)) / len(draws)
            assert humaneval.pass_at(k, 6, passed) == pytest.approx(expected)


def test_solutions_are_graded_by_their_problems_tests():
    write_rows("code.jsonl", [problem("double", "2 * x"), problem("square", "x * x")])
    problems = humaneval.load(Path("code.jsonl"), "key", tested=True)
    doubles, nothing = "\n    return x + x", ""
    verdicts = humaneval.grade(problems, [[doubles] * 3 + [nothing] * 7, [doubles] * 10], "test")
    assert humaneval.figures(verdicts) == pytest.approx(
        {"pass@1": 0.15, "pass@1_stderr": sem([0.3, 0]), "pass@10": 0.5, "pass@10_stderr": 0.5}
    )


def test_problems_without_tests_are_only_prompts():
    write_rows("code.jsonl", [{"prompt": "Once upon\n"}])
    (plain,) = humaneval.load(Path("code.jsonl"), "key", tested=False)
    assert (plain.prompt, plain.end("a time\nif")) == ("Once upon\n", None)
    with pytest.raises(UserError, match=r"code.jsonl:1 has no text in test \(found: prompt\)"):
        humaneval.load(Path("code.jsonl"), "key", tested=True)
