"""Oclgrind simulates each kernel and reports out-of-bounds accesses, races and uninitialised reads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clpick.kernels.registry import BUILT_IN

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs oclgrind")
SEEDS = int(os.environ.get("CLPICK_OCLGRIND_SEEDS", "1"))


def simulate(*arguments):
    command = [
        "oclgrind",
        "--data-races",
        "--uniform-writes",
        "--uninitialized",
        "--local-mem-size",
        "1048576",
        "--max-errors",
        "3",
    ]
    # It cannot simulate what LLVM's optimiser and `restrict` add to a program.
    command += ["--build-options", "-cl-opt-disable -Drestrict="]
    environment = {name: value for name, value in os.environ.items() if name != "CLPICK_DEVICE"} | {
        "PYOPENCL_NO_CACHE": "1"
    }
    return subprocess.run(
        [*command, sys.executable, "-m", "tests.simulated", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
        env=environment,
    )


@pytest.mark.parametrize("number", range(len(BUILT_IN)), ids=[candidate.name for candidate in BUILT_IN])
def test_is_clean(number):
    done = simulate(BUILT_IN[number].name, *range(number, number + SEEDS))
    assert (done.returncode, done.stderr[:3000]) == (0, ""), done.stdout


def test_a_read_past_the_end_is_reported():
    assert "Invalid read" in simulate("overreader", 0).stderr
