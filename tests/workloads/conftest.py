import warnings

import pytest

import clpick


@pytest.fixture
def load(tmp_path):
    """Saves a file and loads it. Whatever is left out must have been warned of."""

    def load(content, name="layers.txt", **options):
        (file := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            workload = clpick.load_workload(file, **options)
        assert sum("left out" in str(one.message) for one in caught) == bool(workload.skipped)
        return workload

    return load
