import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ldps_engine import InputError, Observations

deterministic_settings = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "wells.csv"

    def read_text(text, **arguments):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Observations.read(path, **arguments or {"sigma": 1})

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "x,y,value\n1250.5,2,-0.125\n3,4000,31.425\n",
        "\ufeffX;Y;Head\r\n1250,5;2;-0,125\r\n3;4000;31,425",
        "head\ty\tx\r-0.125\t2\t1250.5\r31.425\t4000\t3\r",
        "x  y\tvalue\n 1250.5   2 -1.25D-01\n 3  4e3  31.425 \n",
        "# x y value\n1250.5 2 -0.125\n# checked, twice\n3 4000 31.425\n",
        "Head at x and y\n\nx, y, value,,\n,,\n1250.5, 2, −0.125,,\n\n3, 4000, 31.425,,\n",
        'x,y,value\n"1250,5",2,"-0,125"\n3,4000,"31,425"\n',
        'x,y,value\n"1,250.5",2,-0.125\n3,"4,000",31.425\n',
        "sep=;\nx;y;value\n1.250,5;2;-0,125\n3;4.000;31,425\n",
        "x;y;value\n1\u00a0250,5;2;-0,125\n3;4 000;31,425\n",
        "Easting (m),Northing (m),Head [m]\nm,m,m a.s.l.\n1250.5,2,-0.125\n3,4000,31.425\n",
        "x,y,head\nft (NAD83),ft (NAD83),ft NAVD 88\n1250.5,2,-0.125\n3,4000,31.425\n",
        "Wells, x, y, head\nx,y,head,depth\n1250.5,2,-0.125,9\n3,4000,31.425,9\n",
        "Wells, x, y, head\n\nx;y;head\n1250,5;2;-0,125\n3;4000;31,425\n",
        ',x,y,value,note\n0,1250.5,2,-0.125,"a, b\nc"\n1,3,4000,31.425\n',
        "x,y,value\n1250.5,2,-0.125\n#9,9\nx,y,value\n3,4000,31.425\n",
        "name,x,y,value\n#1,1250.5,2,-0.125\n#W9,9,9,dry\n#2,3,4000,31.425\n",
    ],
)
def test_one_table_reads_the_same_however_it_is_saved(read_text, text):
    wells = read_text(text)
    np.testing.assert_array_equal(
        [wells.x, wells.y, wells.value], [[1250.5, 3], [2, 4000], [-0.125, 31.425]]
    )


def test_optional_columns(read_text):
    wells = read_text(
        "Well;Kind;Output;Layer;x;y;value;Sigma\nSüd 1;HEAD;test 2;1;0;0;4;\n;log_k;;;0;0;9;0,5\n",
        noise=0.25,
    )
    assert (wells.kind, wells.output) == (("head", "log_k"), ("test 2", ""))
    assert (wells.format_row_label(0), wells.format_row_label(1)) == ("Süd 1", "line 3")
    assert (wells.layer.tolist(), wells.sigma.tolist()) == ([1, -1], [1, 0.5])


def test_the_sigma_argument_fills_blanks_but_never_overrides(read_text):
    assert read_text("x,y,value,sigma\n0,0,1,2\n0,0,1,\n", sigma=3).sigma.tolist() == [2, 3]
    assert read_text("x,y,value,sigma\n0,0,1,2\n", sigma=2).sigma.tolist() == [2]
    for arguments in ({"sigma": 3}, {"noise": 0.1}):
        with pytest.raises(InputError, match="give only one"):
            read_text("x,y,value,sigma\n0,0,1,2\n", **arguments)


@pytest.mark.parametrize("text", ["x;y;value\n1;2;1.234\n", "x;y;value\n0,5;2;1.234\n"])
def test_an_ambiguous_number_is_not_guessed(read_text, text):
    with pytest.raises(InputError, match=r"line 2: value .* could be 1\.234 or 1234.*--decimal"):
        read_text(text)
    assert read_text(text, sigma=1, decimal=",").value[0] == 1234


def test_ungrouped_thousands_show_that_a_mark_is_decimal(read_text):
    assert read_text("x;y;value\n1250;2;31,425\n").value[0] == 31.425


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("x,y,value\n,,\n", "no rows"),
        ("x,y,level\n1,2,3\n", "no value column"),
        ("1,2,3\n", "no x or y or value column"),
        ("x,y,value,head\n1,2,3,4\n", "'value' and 'head' could both be value"),
        ("Title\nx,y,value\n\n1,2,\n", "line 4: value is missing"),
        ("x,y,value\nNaN,NaN,NaN\n1,2,3\n", "line 2: value is missing"),
        ("name,x,y,value\nMW-1,1,2\n", r"MW-1 \(line 2\): value is missing"),
        ("x,y,value\n1,2,dry\n", "line 2: value is 'dry'"),
        ("x,y,value\n1,2,1_0\n", "not a number"),
        ("x,y,value\n1,2,1e999\n", "infinite"),
        ("x,y,value\n#DIV/0!,2,3\n1,2,3\n", "line 2: x is '#DIV/0!'"),
        ("x,y,value\n0,5,0,5,3\n", "line 2 has 5 cells.*decimal commas"),
        ("x y sigma value note\n1 2 3 4\n", "line 2 has 4 cells"),
        ('x,y,value,note\n1,2,3,"6 inch\n4,5,6,\n', "line 2: a quote is left open"),
        ("id,x,y,value\na,1,2,3\nTotal,1,2,3\n", "line 3: 'Total' is a summary"),
        ("x,y,value\n1,2,3\n".encode("utf-16-le"), "UTF-16 with a byte-order mark"),
        pytest.param("x,y,value\n" + "1,2,3\n" * 100_001, "limit of 100,000", id="long"),
        pytest.param("x,y,value\n" + "1\n" * 3_000_000, "3,000,001 lines", id="very long"),
    ],
)
def test_invalid_tables_are_rejected_with_the_line_and_the_cause(read_text, text, cause):
    with pytest.raises(InputError, match=rf"wells\.csv: .*{cause}"):
        read_text(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"none\.csv: cannot read .*No such file"):
        Observations.read(tmp_path / "none.csv", sigma=1)


@deterministic_settings
@given(
    rows=st.lists(st.tuples(*[st.integers(-(10**8), 10**8)] * 3), min_size=1, max_size=4),
    digits=st.integers(0, 4),
    mark=st.sampled_from(".,"),
    delimiter=st.sampled_from(";\t"),
    grouping=st.sampled_from(["", ","]),
)
def test_numbers_are_read_exactly_or_reported_as_ambiguous(
    read_text, rows, digits, mark, delimiter, grouping
):
    values = np.array(rows) / 10**digits
    marks = str.maketrans(".,", ".," if mark == "." else ",.")
    lines = [[f"{v:{grouping}.{digits}f}".translate(marks) for v in row] for row in values]
    text = "\n".join(map(delimiter.join, [["x", "y", "value"], *lines]))
    try:
        wells = read_text(text)
    except InputError as error:
        assert "could be" in str(error)
        wells = read_text(text, sigma=1, decimal=mark)
    np.testing.assert_array_equal(np.transpose([wells.x, wells.y, wells.value]), values)


@deterministic_settings
@given(st.text("xy,;\t\n\r\"'#. -e019\0", max_size=40), st.sampled_from(",; "))
def test_any_text_is_read_or_rejected_with_an_input_error(read_text, body, delimiter):
    with contextlib.suppress(InputError):
        assert np.isfinite(read_text(delimiter.join(["x", "y", "value\n"]) + body).value).all()
