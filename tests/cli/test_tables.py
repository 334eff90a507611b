from consortium.cli.tables import MAX_COLUMN, table_lines


def test_cells_are_escaped_and_aligned_by_their_width_on_screen():
    rows = [("日本", 1), ("a\nb", None), ("e\u0301", 3)]
    assert table_lines((), rows) == ["日本  1", "a\\nb", "e\u0301     3"]


def test_one_long_cell_is_whole_and_widens_no_other_row():
    long = "x" * (MAX_COLUMN + 1)
    assert table_lines((), [(long, 1), ("y", 2)]) == [f"{long}  1", "y  2"]
