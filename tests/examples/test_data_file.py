"""The main example's reader gives the same numbers however they are saved, or says why not."""

import pytest

from examples.data_file import DataFileError, read_columns


def read(tmp_path, content, **options):
    path = tmp_path / "data.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [column.tolist() for column in read_columns(path, **options)[:2]]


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
        "µm;°C\n0,5;-2\n1;1234,5\n".encode("cp1252"),
        "Run 7, 3 May\n\nx,y\n0.5,-2\n\n,\n1,1234.5\n\n",
        "2024 spring run\n2theta counts\n0.5 -2\n1 1234.5\n",
        "sep=;\nPoints;2\nx;y;\n0.5;-2;\n1;1234.5;\n",
        "# 1 2\n0.5 -2\n# 3 4\n1 1234.5\n",
        "0.5\t\t-2\n1\t1234.5\n",
        ",0.5,-2\n,1,1234.5\n",
        # A header decides which column is which.
        "y,x\n-2,0.5\n1234.5,1\n",
        "# y,x\n-2 0.5\n1234.5 1\n",
        "# columns: y x\n-2 0.5\n1234.5 1\n",
        '"Y";"X"\nmV;s\n-2;0,5\n1234,5;1\n',
        "y (mV) x (s)\n-2 0.5\n1234.5 1\n",
        "signal (y),time (x)\n-2,0.5\n1234.5,1\n",
        "y_mean,xdata\n-2,0.5\n1234.5,1\n",
        ",x,y\n0,0.5,-2\n1,1,1234.5\n",
        "x,sigma,y\n0.5,0.1,-2\n1,,1234.5\n",
        "# y versus x\n0.5 -2\n1 1234.5\n",
        "year,yield\n0.5,-2\n1,1234.5\n",
        # Notes and labels.
        "x,y,notes\n0.5,-2,lamp on\n1,1234.5,\n",
        'y,x,notes\n-2,0.5\n1234.5,1,"hot, 3 tries"\n',
        "time,signal,notes\n0.5,-2,2\n1,1234.5,a, b\n",
        '0.5,-2,"lamp\nwas ""off"" for 2 s"\n1,1234.5\n',
        '0.5,-2,"\n1,1234.5,"\n',
        "0,5;-2;ok\n1;1234,5;see run 2\n",
        "0,5 -2 the lamp was off\n1 1234,5\n",
        "0.5 -2 # first\n1 1234.5\n",
        "A1,0.5,-2\nA2,1,1234.5\n",
        "0.5,ok,-2\n1,,1234.5\n",
        "0.5,-2,5 µm\n1,1234.5\n".encode("cp1252"),
    ],
)
def test_every_way_of_saving_gives_the_same_numbers(tmp_path, content):
    assert read(tmp_path, content) == [[0.5, 1], [-2, 1234.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line holds two numbers"),
        ("x,y\n", "no line holds two numbers"),
        ("x,y\n1,2\n2,\n3,4\n", "line 3: expected x in column 1 and y in column 2"),
        ("1,2,3\n4,5,6\n", "line 1: columns 1, 2, 3 hold numbers.*--columns"),
        ("1,5,2,5\n2,5,3,5\n", "line 1: columns 1, 2, 3, 4 hold numbers"),
        ("1,2\n2,3,5\n3,4\n", "line 2: expected x in column 1"),
        ("x,y,note\n1,,lost\n2,3,\n", "line 2: expected x in column 1"),
        ("x,y,note\n1,2,\n,3,4\n3,4,\n", "line 3: expected x in column 1"),
        ("x,y,error\n3 May,2,1\n4 May,3,1\n", "not clear which are x and y"),
        ("y,counts\n1,2\n2,3\n", "not clear which are x and y"),
        ("x,y1,y2\n1,2,3\n2,3,4\n", "not clear which are x and y"),
        ("1 1\n2 2\n9 3\n8 4\n2 5\n1 6\n", "x may be the second.*--columns 2 1"),
        ("x,y\n1,n/a\n2,3\n", "line 2: 'n/a' is not a number"),
        ("x,y\nNaN,1\n2,3\n", "line 2: 'NaN' is not a number"),
        ("x,y\n1.O,1\n2,3\n", "line 2: '1.O' is not a number"),
        ("x,y\nca. 1,1\n2,3\n", "line 2: 'ca. 1' is not a number"),
        ("x y\nca. 1 1\n2 3\n", "line 2: expected x in column 1"),
        ("1,2\n#N/A,3\n", "line 2: '#N/A' is not a number"),
        ("1,2\n2,3\nTotal,5\n", "line 3: 'Total' is not a number"),
        ("1,2\n2,1e999\n", "line 2: '1e999' is too large"),
        ("0.5;1.5\n0.7;2,5\n", "line 2: '2,5' does not have the decimal mark '.'"),
        ("1;1,234\n2;2,345\n", "line 1: the mark in '1,234' may be decimal"),
        ("1;1.234\n2;2.345\n", "line 1: the mark in '1.234' may be decimal"),
        (b"PK\x03\x04\x14\x00\x00", "must be text"),
        ("1,2\n3,4\n".encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_an_unreadable_file_gets_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(DataFileError, match=message):
        read(tmp_path, content)


def test_the_decimal_mark_can_be_named(tmp_path):
    assert read(tmp_path, "1;1,234\n", decimal=",") == [[1], [1.234]]
    assert read(tmp_path, "1;1,234\n", decimal=".") == [[1], [1234]]


def test_the_columns_and_the_encoding_can_be_named(tmp_path):
    assert read(tmp_path, "x,y,z\n1,2,3\n4,5,6\n", columns=[3, 1]) == [[3, 6], [1, 4]]
    assert read(tmp_path, "1\t2\r\n".encode("utf-16"), encoding="utf-16") == [[1], [2]]
    for options in {"columns": [0, 1]}, {"columns": [1, 9]}, {"encoding": "elvish"}:
        with pytest.raises(DataFileError, match=r"column|elvish"):
            read(tmp_path, "1,2\n", **options)


def test_a_missing_file_is_reported(tmp_path):
    with pytest.raises(DataFileError, match="No such file"):
        read_columns(tmp_path / "absent.csv")
