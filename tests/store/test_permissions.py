"""As a user who may write nothing: not the database, its folder or the home folder."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from clpick import Gemm
from tests.support import python, store, trial

NOBODY = 65534
# Imports come first, because the package may lie where that user cannot read.
AS_A_USER = f"""
import os, sys, warnings, clpick
from tests.support import BOARD
warnings.simplefilter("error")
clpick.Database(sys.argv[1], writable=True).add([])
clpick.select(clpick.Gemm(8, 8, 8), BOARD, sys.argv[1]).plan().source
if os.geteuid() == 0:
    os.setuid({NOBODY})
print(clpick.select(clpick.Gemm(8, 8, 8), BOARD).origin, len(clpick.Database().winners()))
try:
    clpick.Database(writable=True)
except clpick.DatabaseError as error:
    print(error)
"""


@pytest.fixture
def read_only_home():
    home = Path(tempfile.mkdtemp())  # pytest's own folders are closed to other users
    store(home / "tuning.db", trial(Gemm(8, 8, 8), "gemm_native", 1.0))
    (home / "tuning.db").chmod(0o444)
    home.chmod(0o555)
    yield home
    home.chmod(0o700)
    shutil.rmtree(home)


def test_reading_works_and_writing_fails_with_a_remedy(read_only_home, db):
    before = (read_only_home / "tuning.db").read_bytes()
    environment = os.environ | {"HOME": str(read_only_home), "CLPICK_DB": str(read_only_home / "tuning.db")}
    done = python(AS_A_USER, db, env=environment)
    assert done.stdout.startswith("measured 1\n"), done.stderr
    assert "writable" in done.stdout
    assert [(file.name, file.read_bytes()) for file in read_only_home.iterdir()] == [("tuning.db", before)]
