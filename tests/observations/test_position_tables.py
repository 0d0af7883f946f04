"""Tables of positions, which have no value column."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ldps_engine import InputError
from ldps_engine.observations.positions import group_rows, read_positions


def read_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "wells.csv").write_text(text, encoding)
    return read_positions(tmp_path / "wells.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,x,y\nA,1.5,2\nB,3,4\n", "utf-8"),
        ("Candidates\r\nWell;Easting;Northing\r\nA;1,5;2\r\nB;3;4\r\n;;\r\n", "utf-8-sig"),
        ("name\tx\ty\n\tm\tm\nA\t1.5\t2\nB\t3\t4\n", "utf-16"),
        ("name,x,y,head\nA,1.5,2,\nB,3,4,dry\n", "utf-8"),
    ],
)
def test_a_saved_table_equals_a_clean_one(tmp_path, text, encoding):
    wells = read_text(tmp_path, text, encoding)
    assert wells.name == ("A", "B") and np.isnan(wells.sigma).all()
    assert_array_equal([wells.x, wells.y], [[1.5, 3], [2, 4]])


def test_cells_need_no_other_column_and_sigma_may_be_blank(tmp_path):
    assert read_text(tmp_path, "cell\n7\n12\n").cell.tolist() == [7, 12]
    wells = read_text(tmp_path, "cell,sigma,weight\n7,0.5,\n8,,4\n9,,\n")
    assert_array_equal(wells.sigma, [0.5, 0.25, np.nan])


def test_a_table_without_positions_or_with_a_moving_well_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"wells\.csv: no position column"):
        read_text(tmp_path, "name,x\nA,1\n")
    with pytest.raises(InputError, match="same name and another position"):
        group_rows(read_text(tmp_path, "name,x,y\nA,1,2\nA,1,3\n"))
