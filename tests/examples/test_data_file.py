"""The main example's reader gives the same numbers however they are saved, or says why not."""

import pytest

from examples.data_file import DataFileError, read_columns


def read(tmp_path, content, decimal=None):
    path = tmp_path / "data.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [column.tolist() for column in read_columns(path, decimal)]


@pytest.mark.parametrize(
    "content",
    [
        "0.5,-2\n1,1234.5\n",
        "0.5, -2\n1, 1234.5",
        "0.5\t-2\n1\t1234.5\n",
        "   0.5    -2\n\t1 \t1234.5  \n",
        "0.5|-2\n1|1234.5\n",
        "0,5;-2\n1;1234,5\n",
        "0,5 -2\n1 1234,5\n",
        '"0,5","-2"\n"1","1234,5"\n',
        "0,5;-2\n1;1.234,5\n",
        '0.5,-2\n1,"1,234.5"\n',
        "0,5;\u22122\n1;1\u00a0234,5\n",
        "+.5,-2.\n1E0,1.2345D+03\n",
        "\ufeff0.5,-2\r\n1,1234.5\r\n",
        "0.5,-2\r1,1234.5\r",
        "x\ty\r\n0.5\t-2\r\n1\t1234.5\r\n".encode("utf-16"),
        "µm;°C\n0,5;-2\n1;1234,5\n".encode("cp1252"),
        "Run 7, 3 May\n\nx,y\n0.5,-2\n\n,\n1,1234.5\n\n",
        "2024 spring run\n2theta counts\n0.5 -2\n1 1234.5\n",
        "sep=;\nPoints;2\nx;y;\n0.5;-2;\n1;1234.5;\n",
        "# 1 2\n0.5 -2\n# 3 4\n1 1234.5\n",
    ],
)
def test_every_way_of_saving_gives_the_same_numbers(tmp_path, content):
    assert read(tmp_path, content) == [[0.5, 1], [-2, 1234.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line holds two numbers"),
        ("x,y\n", "no line holds two numbers"),
        ("x,y\n1,2\n2,\n3,4\n", "line 3: expected 2 values, x and y, but found 1"),
        ("1,2,3\n4,5,6\n", "line 1: expected 2 values, x and y, but found 3"),
        ("1,5,2,5\n2,5,3,5\n", "line 1: expected 2 values, x and y, but found 4"),
        ("x,y\n1,n/a\n2,3\n", "line 2: 'n/a' is not a number"),
        ("x,y\nNaN,1\n2,3\n", "line 2: 'NaN' is not a number"),
        ("x,y\n1.O,1\n2,3\n", "line 2: '1.O' is not a number"),
        ("x,y\nca. 1,1\n2,3\n", "line 2: 'ca. 1' is not a number"),
        ("x y\nca. 1 1\n2 3\n", "line 2: expected 2 values"),
        ("1,2\n#N/A,3\n", "line 2: '#N/A' is not a number"),
        ("1,2\n2,3\nTotal,5\n", "line 3: 'Total' is not a number"),
        ("1,2\n2,1e999\n", "line 2: '1e999' is too large"),
        ("0.5;1.5\n0.7;2,5\n", "line 2: '2,5' does not have the decimal mark '.'"),
        ("1;1,234\n2;2,345\n", "line 1: the mark in '1,234' may be decimal"),
        ("1;1.234\n2;2.345\n", "line 1: the mark in '1.234' may be decimal"),
        (b"PK\x03\x04\x14\x00\x00", "not a text file"),
    ],
)
def test_an_unreadable_file_gets_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(DataFileError, match=message):
        read(tmp_path, content)


def test_the_decimal_mark_can_be_named(tmp_path):
    assert read(tmp_path, "1;1,234\n", ",") == [[1], [1.234]]
    assert read(tmp_path, "1;1,234\n", ".") == [[1], [1234]]


def test_a_missing_file_is_reported(tmp_path):
    with pytest.raises(DataFileError, match="No such file"):
        read_columns(tmp_path / "absent.csv")
