import openpyxl
import pytest

from ldps_engine import InputError, Observations

HEADER = ["name", "x", "y", "head"]


@pytest.fixture
def read_workbook(tmp_path):
    def read_workbook(sheets, edit_sheet=None, **arguments):
        workbook = openpyxl.Workbook()  # its first sheet stays empty
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if edit_sheet:
            edit_sheet(sheet)
        workbook.save(tmp_path / "wells.xlsx")
        return Observations.read(tmp_path / "wells.xlsx", sigma=1, **arguments)

    return read_workbook


def test_the_sheet_with_a_table_is_read_and_the_rest_is_listed(read_workbook):
    rows = [[], ["Survey"], [None, *HEADER], [None, 12, 1.234, 5410200.125, 1e-7], []]
    rows += [[None, "007", "2.5", 3, -4], [None, 1.5, 0, 0, 0]]
    wells = read_workbook({"Notes": [["measured in May"]], "Wells": rows})
    assert (wells.name, wells.lines) == (("12", "007", "1.5"), (4, 6, 7))
    assert wells.x.tolist() == [1.234, 2.5, 0]
    assert (wells.y[0], wells.value[0]) == (5410200.125, 1e-7)
    messages = {warning.code: warning.message for warning in wells.warnings}
    assert messages.keys() == {"skipped_lines", "unused_sheets"}
    assert messages["unused_sheets"].endswith(": 'Notes'")


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_decimal_comma_applies_only_to_text_cells(read_workbook, decimal):
    wells = read_workbook({"Wells": [HEADER, ["A", 1.234, "2,5", 3]]}, decimal=decimal)
    assert (wells.x[0], wells.y[0]) == (1.234, 2.5)


def test_a_merged_cell_applies_to_each_of_its_rows(read_workbook):
    rows = [[*HEADER, "kind"], ["A", 1, 2, 3, "log_k"], ["B", 4, 5, 6]]
    wells = read_workbook({"Wells": rows}, lambda sheet: sheet.merge_cells("E2:E3"))
    assert wells.kind == ("log_k", "log_k")


def test_cells_without_a_value_are_listed(read_workbook):
    rows = [HEADER, ["A", 1, 2, 3], [None, "#REF!", "=B2+1"]]
    [warning] = read_workbook({"Wells": rows}).warnings
    assert warning.code == "valueless_cells" and warning.message.endswith(": B3, C3")


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ({"May": [HEADER, ["A", 1, 2, 3]], "June": [HEADER]}, "'May', 'June' each hold a well"),
        ({"Wells": [["x", "y", "level"]]}, "sheet 'Wells': no value column"),
        ({"Wells": []}, "the workbook is empty"),
        ({"Wells": [HEADER, ["A", 1, 2, True]]}, "line 2: value is 'True'"),
    ],
)
def test_an_unusable_workbook_is_rejected(read_workbook, sheets, cause):
    with pytest.raises(InputError, match=cause):
        read_workbook(sheets)


def test_a_distant_cell_is_rejected_before_the_sheet_is_allocated(read_workbook):
    with pytest.raises(InputError, match="as far as column XFD and row 3000"):
        read_workbook({"Wells": [HEADER]}, lambda sheet: sheet.cell(3000, 16384, "note"))


def test_a_truncated_workbook_is_rejected(read_workbook, tmp_path):
    read_workbook({"Wells": [HEADER, ["A", 1, 2, 3]]})
    path = tmp_path / "wells.xlsx"
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="cannot read the workbook"):
        Observations.read(path, sigma=1)
