import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clpick.kernels.codegen.indexing import axis
from clpick.kernels.codegen.packing import Panels

DIGITS = st.lists(st.tuples(st.integers(1, 6), st.integers(0, 24)), min_size=1, max_size=4)


def offsets(digits):
    return [
        sum(index * stride for index, (_, stride) in zip(indices, digits, strict=True))
        for indices in np.ndindex(*(size for size, _ in digits))
    ]


@given(DIGITS)
def test_offsets_and_their_c_form_follow_the_digits(digits):
    walk = axis(*digits)
    names = {"DIV": lambda index, by: index // by, "MOD": lambda index, by: index % by}
    assert [walk.offset(index) for index in range(walk.size)] == offsets(digits)
    assert [eval(walk.expression("i") or "0", names | {"i": index}) for index in range(walk.size)] == offsets(digits)


@given(DIGITS, st.integers(1, 8))
def test_promises_about_blocks_hold(digits, block):
    walk, expected = axis(*digits), offsets(digits)
    for index, offset in enumerate(expected):
        first, within = index - index % block, index % block
        assert not walk.is_linear(block) or offset == expected[first] + within * walk.step
        assert not walk.is_uniform(block) or offset == expected[first] + expected[within]
        assert expected[first] % walk.alignment(block) == 0 if walk.alignment(block) else expected[first] == 0


@given(
    st.builds(Panels, *[st.integers(1, 4)] * 3, st.booleans(), st.booleans(), st.sampled_from([1, 4])),
    st.integers(1, 9),
    st.integers(1, 9),
)
def test_packed_layouts_use_every_element_once(panels, rows, columns):
    matrix = panels.layout("packed", "float32", 2, rows, columns)
    assert sorted(offsets((*matrix.batch.digits, *matrix.rows.digits, *matrix.columns.digits))) == list(
        range(matrix.extent)
    )
    assert matrix.rows.size >= rows
    assert matrix.columns.size >= columns
