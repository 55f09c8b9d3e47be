"""The manual lists the functions that the table holds."""

from tools.function_docs import PAGE, names_table


def test_the_names_in_the_manual_are_current():
    assert names_table() in PAGE.read_text(encoding="utf-8"), "Run python -m tools.function_docs"
