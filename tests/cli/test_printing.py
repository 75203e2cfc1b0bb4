from voxfactor.cli.printing import print_table


def test_long_table_has_the_layout_of_a_short_one(capsys):
    header, rows = ["speaker", "recordings", "note"], [("[bold]a", 1, "x"), ("山田太郎の声です", 12345678901, "")]
    print_table(header, rows, left_aligned=(0, 2))
    short_lines = capsys.readouterr().out.splitlines()
    print_table(header, rows * 500, left_aligned=(0, 2))
    assert capsys.readouterr().out.splitlines() == short_lines[:2] + short_lines[2:] * 500
