import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rual_core.data.formula_escaping import unescape_formula
from rual_core.data.importers import read_unlabeled_samples
from rual_core.evaluation.score import score_file
from rual_platform.cli.prediction import print_predictions
from rual_platform.prediction.output import log_input_warnings, write_predictions
from rual_platform.spreadsheet import escape_formula

LITERALS = ["-3g5y_0", "-1", "+1", "-0.5", "--qXJuDtHPw$_$5", "-9y-fZ3swSY[3]", "-a_b 0.0 1.5", "-"]
FORMULAS = ["=1+1", "-2+3+cmd|' /C calc'!A0", "@SUM(A1)", "+A1", "-A1-2", "-SUM(A1)", "＝1", " =1"]


@pytest.mark.parametrize("cell", LITERALS)
def test_ids_and_numbers_are_written_unchanged(cell):
    assert escape_formula(cell) == cell


@pytest.mark.parametrize("cell", FORMULAS)
def test_formulas_are_escaped_at_start_and_after_separator(cell):
    assert escape_formula(cell) == f"'{cell}"
    assert escape_formula(f"a;{cell}") == f"a;'{cell}"


@given(st.lists(st.text("=+-@';\t\n \"a1(", max_size=8), min_size=20))
def test_escaping_is_reversible(cells):
    assert [unescape_formula(escape_formula(cell)) for cell in cells] == cells


def test_ids_and_classes_round_trip_through_csv(tmp_path):
    names = [name.strip() for name in (*LITERALS, *FORMULAS, "'=1", "'-1")]
    path = tmp_path / "answers.csv"
    write_predictions([{"id": name, "text": "a", "prediction": name} for name in names], path)
    with read_unlabeled_samples(path, ["text"]) as samples:
        assert [sample.id for sample in samples] == names
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows[1 : len(LITERALS) + 1]] == LITERALS
    labels = ["label", *names[:-2]]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([*row, label] for row, label in zip(rows, labels, strict=False))
    assert score_file(path, "prediction", "label", classes=True)["acc"] == 1


@pytest.mark.parametrize("token_count", [0, 7])
def test_truncation_is_reported_only_for_truncated_rows(token_count, capsys):
    predictions = [
        {"id": "a", "absent": [], "truncated_tokens": count} for count in (0, token_count)
    ]
    log_input_warnings(predictions)
    print_predictions(predictions)
    captured = capsys.readouterr()
    assert ("truncated_tokens" in captured.out) == bool(token_count)
    assert ("truncated in 1 of 2 rows" in captured.err) == bool(token_count)
