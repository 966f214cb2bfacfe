import csv
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from clpick import Gemm
from clpick.cli import main
from clpick.kernels.registry import BUILT_IN
from tests.support import BOARD, python, store, trial

LAYER = "m=16,n=16,k=16"


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def document(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_whole_path(device, tmp_path):
    tuned = run("tune", LAYER, "--effort", "rapid", "--kernel", "gemm_native", "--budget", 120)
    assert tuned.exit_code == 0
    assert all(word in tuned.stdout for word in (device.name, "gemm_native", "GFLOP/s", "Gain"))
    (selected,), (stored,) = document("select", LAYER), document("db", "list")
    assert selected["origin"] == "measured"
    assert [selected[field] for field in ("kernel", "config", "seconds")] == [
        stored[field] for field in ("kernel", "config", "seconds")
    ]
    assert document("db", "show", LAYER)[0]["config"] == stored["config"]
    assert device.name in run("db", "show", LAYER).stdout
    (profile := tmp_path / "board.json").write_text(
        json.dumps([one for one in document("devices") if one["fingerprint"] == device.fingerprint])
    )
    assert document("select", LAYER, "--target", profile) == [selected]


def test_select_for_a_target_labels_its_predictions():
    output = run("select", "resnet50", "--target", "Mali-G52").stdout
    assert "built-in profile" in output
    assert output.count("estimated") == 24
    assert "24 of 24 layers not measured" in output
    assert "does not support gemm" in run("select", LAYER, "--target", "Mali-G52", "--explain").stdout
    (layer,) = document("select", LAYER, "--target", "Mali-G52", "--explain", "--dtype", "int8")
    assert len(layer["ranked"]) + len(layer["rejected"]) == len(BUILT_IN)


def test_db_list_filters(db):
    assert document("db", "list") == []
    assert not db.exists()
    store(
        db,
        trial(Gemm(16, 16, 16), "gemm_native", 1.0),
        trial(Gemm(8, 8, 8, dtype="int8"), "gemm_reshaped", 2.0, plan_hash="older"),
    )
    filters = {
        (): [1, 2],
        (LAYER,): [1],
        ("--dtype", "int8"): [2],
        ("--kernel", "gemm_re"): [2],
        ("--stale",): [2],
        ("--fresh",): [1],
        ("--device", "g52"): [1, 2],
        ("--device", "g76"): [],
    }
    for arguments, seconds in filters.items():
        assert [row["seconds"] for row in document("db", "list", *arguments)] == seconds
    assert BOARD.name in run("db", "list").stdout


def test_kernels_lists_keys_and_limits():
    assert [row["name"] for row in document("kernels")] == [candidate.name for candidate in BUILT_IN]
    assert "3x3 filters" in run("kernels").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("select", "nothing.csv"),
        ("select", "m=0,n=1,k=1"),
        ("select", LAYER, "--device", "no such"),
        ("select", LAYER, "--dtype", "int4"),
        ("select", LAYER, "--target", "missing.json"),
        ("select", LAYER, "--kernel", "direct"),
        ("select", "resnet50", "--batch", "0"),
        ("tune", LAYER, "--budget", "nan"),
        ("tune", LAYER, "--db", "/"),
        ("db", "list", "--db", __file__),
    ],
)
def test_a_mistake_gives_one_message(arguments):
    result = run(*arguments)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: ")
    assert result.stderr.count("\n") == 1


def commands(group=main, path=()):
    yield path
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


@pytest.mark.parametrize("path", list(commands()), ids=" ".join)
def test_every_help_has_an_example(path):
    assert f"Example: clpick {' '.join(path)}".strip() in run(*path, "--help").stdout


def test_help_imports_nothing_heavy():
    done = python("import sys, clpick.cli; print({'numpy', 'pyopencl', 'sqlalchemy', 'rich'} & set(sys.modules))")
    assert done.stdout == "set()\n"


def test_export_keeps_text_as_text(db):
    store(
        db,
        trial(Gemm(8, 8, 8), "gemm_native", 0.002, error=0.0),
        trial(Gemm(8, 8, 8), "gemm_tiled", status="build_failed", message="=1+1"),
    )
    rows = list(csv.DictReader(run("db", "export", "--format", "csv").stdout.splitlines()))
    assert [(row["seconds"], row["message"]) for row in rows] == [("0.002", ""), ("", "'=1+1")]
    results = json.loads(run("db", "export", "--format", "t4").stdout)["results"]
    assert [(one["invalidity"], one["correctness"], one["times"]["runtimes"]) for one in results] == [
        ("correct", 1, [2.0]),
        ("compile", 0, []),
    ]
    assert [row["kernel"] for row in json.loads(run("db", "export", "--winners").stdout)] == ["gemm_native"]


def test_prune_deletes_only_what_was_asked(db):
    fresh = trial(Gemm(8, 8, 8), "gemm_native", 1.0)
    store(db, fresh, replace(fresh, plan_hash="older"), replace(fresh, kernel="from_an_absent_plugin"))
    assert run("db", "prune").exit_code == 2
    assert document("db", "prune", "--stale", "--dry-run") == {"would_delete": 1}
    assert document("db", "prune", "--stale", "--device", "g76") == {"deleted": 0}
    assert document("db", "prune", "--stale") == {"deleted": 1}
    assert document("db", "check") == {"faults": []}
    assert document("db", "prune", "--device", "g52") == {"deleted": 2}
