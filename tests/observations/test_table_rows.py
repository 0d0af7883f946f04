"""No content of a table is lost: each row is read, named in a warning, or rejected."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ldps_engine import InputError, Observations

deterministic_settings = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "wells.csv"

    def read_text(text, encoding="utf-8", **arguments):
        path.write_bytes(text.encode(encoding))
        return Observations.read(path, **arguments)

    return read_text


def get_warning(wells, code):
    [warning] = [warning for warning in wells.warnings if warning.code == code]
    return warning


name_strategy = st.one_of(
    st.sampled_from(["", "#A1", "# 2", "#N/A", "NA", "null", "007", "1e5", "x", "m", "-", "name"]),
    st.text("AZaz09#üéñ°-_,;|\"' ", max_size=6).map(str.strip),
)
row_strategy = st.fixed_dictionaries(
    {
        "name": name_strategy,
        "note": st.sampled_from(["", "#", "dry in May", 'a 6" casing', "two\nlines", "a,b;c"]),
        "weight": st.sampled_from([0, 1, 20, 20]),
        "preceding_line": st.sampled_from([None, None, "", "  ", "# checked", "#", "header"]),
    }
)


@deterministic_settings
@given(
    rows=st.lists(row_strategy, min_size=1, max_size=8).filter(
        lambda rows: any(row["weight"] for row in rows)
    ),
    headings=st.permutations(["name", "x", "y", "head", "weight", "note"]),
    delimiter=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "Survey of 2024\n\n"]),
)
def test_no_data_row_is_lost(
    read_text, rows, headings, delimiter, newline, encoding, quoting, title
):
    text = io.StringIO()
    text.write(title)
    writer = csv.DictWriter(
        text,
        headings,
        extrasaction="ignore",
        delimiter=delimiter,
        quoting=quoting,
        lineterminator="\n",
    )
    writer.writeheader()
    expected, excluded_lines = [], []
    for index, row in enumerate(rows):
        if row["preceding_line"] == "header":
            writer.writeheader()
        elif row["preceding_line"] is not None:
            print(row["preceding_line"], file=text)
        line = text.getvalue().count("\n") + 1
        writer.writerow(row | {"x": index, "y": -index, "head": index + 0.5})
        if row["weight"]:
            expected.append((line, row["name"], index, -index, index + 0.5, 1 / row["weight"]))
        else:
            excluded_lines.append(line)

    wells = read_text(text.getvalue().replace("\n", newline), encoding)
    columns = wells.lines, wells.name, wells.x, wells.y, wells.value, wells.sigma
    assert list(zip(*columns, strict=True)) == expected
    if excluded_lines:
        listed = re.findall(r"line (\d+)", get_warning(wells, "zero_weight").message)
        assert list(map(int, listed)) == excluded_lines


@deterministic_settings
@given(
    affixes=st.lists(st.tuples(*[st.text("\"#a ,'\t", max_size=2)] * 2), min_size=1, max_size=5),
    template=st.sampled_from(["{0},{2},{2},{2},{1}", "{2},{0},{2},{1},{2}"]),
)
def test_stray_quotes_and_hashes_never_remove_a_row_silently(read_text, affixes, template):
    header = "name,x,y,value,note" if template.startswith("{0}") else "x,name,y,note,value"
    lines = [template.format(*pair, index) for index, pair in enumerate(affixes)]
    try:
        wells = read_text("\n".join([header, *lines]), sigma=1)
    except InputError as error:
        assert re.search(r"line \d|no rows", str(error))
        return
    skipped = " ".join(
        warning.message for warning in wells.warnings if warning.code == "skipped_lines"
    )
    listed_lines = map(int, re.findall(r"line (\d+)", skipped))
    assert sorted([*wells.lines, *listed_lines]) == list(range(2, len(lines) + 2))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("name,x,y,value\n#A1,1,2,3\nB,4,5,6\n", "#A1"),
        ("name x y value\n# 2 1 2 3\nB 4 5 6\n", "# 2"),
        ("x,y,value,name\n# 1,2,3,A\n4,5,6,B\n", "A"),
        ("x y value\n# 1 2 3\n4 5 6\n", ""),
        ("kind,x,y,value\n#head,1,2,3\nhead,4,5,6\n", ""),
    ],
)
def test_a_complete_row_that_starts_with_a_hash_is_data(read_text, text, name):
    wells = read_text(text, sigma=1)
    assert (wells.x.tolist(), wells.value.tolist(), wells.name[0]) == ([1, 4], [3, 6], name)
    warning = get_warning(wells, "hash_rows")
    assert warning.rows == (0,) and "line 2" in warning.message and name in warning.message


def test_titles_comments_and_unused_columns_are_listed(read_text):
    wells = read_text(
        "Heads in feet\nname,x,y,value,depth,,\n#MW-9,1,2,dry\nA,1,2,3,40,,checked\n", sigma=1
    )
    assert wells.name == ("A",)
    assert get_warning(wells, "unused_columns").message.endswith("'depth', column 7 (no heading)")
    skipped = get_warning(wells, "skipped_lines").message
    assert skipped.endswith("line 1 ('Heads in feet'), line 3 ('#MW-9,1,2,dry')")


def test_a_clean_table_has_no_warnings(read_text):
    assert read_text("sep=;\nname;x;y;head (m);sigma;\n\nA;1;2;3;4;\n;;;;;\n").warnings == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\nx,y,value\n4,5,6\n", "line 1 is a data row above the header"),
        ("name,x,y,value\nA,-,-,-\nB,4,5,6\n", r"A \(line 2\): value is missing"),
        ("name,x,y,value\n1,-,-,-\nB,4,5,6\n", r"1 \(line 2\): value is missing"),
        ("id,x,y,value\nMW1,-,-,n/a\nB,4,5,6\n", "line 2: value is missing"),
        ("id,x,y,value\nMW1,-,-,dry\nB,4,5,6\n", "line 2: value is 'dry'"),
        ("x,y,layer,value\n-,-,0,-\n4,5,0,6\n", "line 2: value is missing"),
        ("name,x,y,value\nA,tbd,tbd,dry\nB,4,5,6\n", "line 2: x is 'tbd'"),
        ("name,x,y,value\n#3,1,2,dry\nB,4,5,6\n", "line 2: value is 'dry'"),
        ('x,note,y,value\n1,"a,2,3\n4,b",5,6\n', "line 2: a quote is left open"),
        ("x,y,head (m)\n1,2,3\nx,y,head (ft)\n4,5,6\n", "line 3: x is 'x'"),
        ("x,y,head (m)\n1,2,3\n# x,y,head (ft)\n4,5,6\n", "line 3: x is 'x'"),
    ],
)
def test_a_row_that_resembles_other_content_is_rejected(read_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text, sigma=1)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["Brunnen ü", "Å", "Pozo Ñ 3°", "Ž€", "Øst–1", "São João", "ÿþ"])
def test_names_are_decoded_in_a_table_of_one_row(read_text, encoding, name):
    wells = read_text(f"name;x;y;head\r\n{name};750;150;50,48\r\n", encoding, sigma=1)
    assert (wells.name, wells.value.tolist()) == ((name,), [50.48])


@pytest.mark.parametrize(
    ("types", "kinds", "is_used"),
    [
        (("head", "log_k"), ("head", "log_k"), True),
        (("", "ln K"), ("head", "log_k"), True),
        (("piezometer", "monitoring"), ("head", "head"), False),
    ],
)
def test_type_is_kind_if_it_holds_known_kinds(read_text, types, kinds, is_used):
    wells = read_text("x,y,value,Type\n1,2,3,{}\n4,5,6,{}\n".format(*types), sigma=1)
    assert wells.kind == kinds
    assert [warning.code for warning in wells.warnings] == ([] if is_used else ["unused_columns"])


def test_an_unknown_type_among_known_kinds_is_rejected(read_text):
    with pytest.raises(InputError, match="line 3: kind is 'flux'"):
        read_text("x,y,value,type\n1,2,3,head\n4,5,6,flux\n", sigma=1)


def test_a_table_at_the_row_limit_is_read_completely(read_text):
    rows = "".join(f"{index},0,0.5\n" for index in range(100_000))
    wells = read_text(f"x,y,value\n{rows}", sigma=1)
    np.testing.assert_array_equal(wells.x, np.arange(100_000))
    assert wells.lines[-1] == 100_001
