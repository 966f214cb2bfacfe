import os
from pathlib import Path

import pytest

import clpick
from tests.planted import Planted
from tests.support import BOARD, python


def test_a_registered_candidate_is_ranked_at_once(register):
    gemm = clpick.Gemm(64, 64, 64)
    assert clpick.select(gemm, BOARD).kernel != "mine"
    register(Planted("mine"))
    assert clpick.select(gemm, BOARD).kernel == "mine"
    assert (
        clpick.explain(clpick.Gemm(64, 64, 64, bias=True), BOARD).rejected["mine"]
        == "does not support bias_per_feature"
    )


@pytest.mark.parametrize("candidate", [Planted("direct"), Planted("two words"), object()])
def test_what_cannot_be_registered(candidate):
    with pytest.raises(clpick.ArgumentError):
        clpick.register(candidate)


def test_entry_points_add_candidates_and_a_broken_one_only_warns(tmp_path):
    (tmp_path / "plugin.py").write_text("from tests.planted import Planted\nkernel = Planted('from_plugin')")
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[clpick.kernels]\ngood = plugin:kernel\nbroken = plugin:absent\n")
    code = "import clpick; print(clpick.select(clpick.Gemm(64, 64, 64), clpick.Device.from_name('G52')).kernel)"
    done = python(code, env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{Path(__file__).parents[2]}"})
    assert done.stdout == "from_plugin\n"
    assert "broken was not loaded" in done.stderr
