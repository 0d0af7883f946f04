"""The templates that a result stores, which are untrusted input when it is exported."""

import json

import numpy as np
import pytest

from ldps_engine import InputError
from ldps_engine.formats.modflow_inputs import ModflowInputs, get_sample_prefix, is_rendered_file

SHAPE = 1, 2, 3
REPLACEMENT = {
    "name_file": "m.nam",
    "original_line": "WEL6 m.wel town",
    "file_type": "WEL6",
    "file_name": "town.wel",
    "package_name": "town",
}
CONTENTS = {
    "parameter_sizes": {"a": 1, "b": 2},
    "file_names": ["town.wel", "town.ts"],
    "replacements": [REPLACEMENT],
}
VALUES = {"a": 2.0, "b": [3.0, 0.1]}


def to_byte_array(text):
    return np.frombuffer(text, np.uint8)


def build_arrays(contents=None, **arrays):
    return {
        "input_contents": to_byte_array(json.dumps(CONTENTS | (contents or {})).encode()),
        "input_text": to_byte_array(b"'\1town.ts' %99s \0 \0\2\xe9 \0\2"),
        "input_originals": np.array([-5.0, 7.0, 3.0]),
        "input_indices": np.int32([[0, 1], [-1, -1], [2, -1]]),
    } | arrays


def test_slots_get_their_products_at_full_precision_and_other_text_is_kept(tmp_path):
    inputs = ModflowInputs.from_arrays(build_arrays(), SHAPE)
    inputs = ModflowInputs.from_arrays(inputs.to_arrays(), SHAPE)
    files = inputs.render_files(VALUES, get_sample_prefix(12))
    assert {name: text.partition(b"\n")[2] for name, text in files.items()} == {
        "input_0012_town.wel": b"'input_0012_town.ts' %99s -30.0 7.0",
        "input_0012_town.ts": b"\xe9 0.30000000000000004",
    }
    assert inputs.describe_replacements("x_")[1::2] == [
        "    WEL6 m.wel town",
        "    WEL6 x_town.wel town",
    ]
    for name, text in files.items():
        (tmp_path / name).write_bytes(text)
        assert is_rendered_file(tmp_path / name)
        (tmp_path / name).write_bytes(b"# the user's\n" + text)
        assert not is_rendered_file(tmp_path / name)


def test_arrays_without_inputs_give_none():
    assert ModflowInputs.from_arrays({"boundary_wel": np.ones(SHAPE, bool)}, SHAPE) is None


def test_a_missing_multiplier_is_not_taken_as_one():
    with pytest.raises(InputError, match="'b' has 0 values; expected 2"):
        ModflowInputs.from_arrays(build_arrays(), SHAPE).render_files({"a": 1}, "")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        *(
            (build_arrays({"file_names": [name, "town.ts"]}), "file_names")
            for name in ("../a.wel", "/a.wel", "a/../../b.wel", "a\\b.wel", "a.wel\n")
        ),
        (build_arrays({"file_names": ["a.wel", "a.wel"]}), "2 distinct files"),
        (build_arrays({"file_names": ["a.wel"]}), "1 distinct files"),
        (build_arrays({"replacements": [REPLACEMENT | {"name_file": "\x1b[2J"}]}), "name_file"),
        (build_arrays({"npf_names": ["../k"]}), "npf_names"),
        (build_arrays({"npf_names": ["k33"]}), "input_k33_indices is missing"),
        (build_arrays(input_contents=to_byte_array(b"\xff{")), "input_contents is damaged"),
        (build_arrays(input_text=np.zeros(3)), "input_text cannot have the type float64"),
        (build_arrays(input_originals=np.ones(2)), r"shape \(3,\)"),
        (build_arrays(input_originals=np.full(3, np.nan)), "finite values"),
        (build_arrays(input_indices=np.full((3, 1), 3)), "from -1 to 2"),
        (build_arrays(input_indices=np.zeros(3, int)), "a row for each"),
    ],
)
def test_damaged_arrays_are_rejected(arrays, message):
    with pytest.raises(InputError, match=message):
        ModflowInputs.from_arrays(arrays, SHAPE)
