import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from rual_core.errors import UserError
from rual_core.evaluation.metrics import (
    compute_metrics,
    score_classification,
    score_regression,
    score_sims,
)
from rual_core.evaluation.score import score_file

PREDICTIONS, LABELS = [0.0, 0.5, 2.5, -3.7, -0.1], [0.0, 1.0, 3.0, -2.0, 0.4]
CLEAN_CSV = "text,Prediction,Ground Truth\n" + "".join(
    f"so good,{p},{y}\n" for p, y in zip(PREDICTIONS, LABELS, strict=True)
)


def test_regression_metrics_match_manual_calculation():
    metrics = compute_metrics(score_regression, np.array(PREDICTIONS), np.array(LABELS))
    assert metrics == pytest.approx(
        {
            "acc2_has0": 4 / 5,
            "f1_has0": (4 * 6 / 7 + 2 / 3) / 5,
            "acc2_non0": 3 / 4,
            "f1_non0": (3 * 4 / 5 + 2 / 3) / 4,
            "acc5": 4 / 5,
            "acc7": 2 / 5,  # halves round to even: 0.5 to 0 and 2.5 to 2
            "mae": 3.2 / 5,
            "corr": 15.744 / np.sqrt(20.072 * 13.008),
        }
    )


def test_undefined_metrics_are_omitted():
    assert (
        not {"corr", "acc2_non0", "f1_non0"}
        & compute_metrics(score_regression, np.ones(3), np.zeros(3)).keys()
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1))
def test_class_metrics_match_scikit_learn(pairs):
    predictions, labels = np.array(pairs).T
    expected = {
        "acc": accuracy_score(labels, predictions),
        "f1": f1_score(labels, predictions, average="weighted"),
    }
    assert compute_metrics(score_classification, predictions, labels) == pytest.approx(expected)


def test_real_prediction_metrics_match_mmsa(real_data):
    metrics = score_file(real_data / "predictions/mosi_test.tsv", "Prediction", "Ground Truth")
    assert [round(value, 4) for value in metrics.values()] == [
        0.6832,
        0.6831,
        0.6916,
        0.6924,
        0.2482,
        0.2380,
        1.2078,
        0.4494,
    ]


def score_text(tmp_path, text, **options):
    (tmp_path / "scores.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return score_file(tmp_path / "scores.csv", "Prediction", "Ground Truth", **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        "My results\n\n" + CLEAN_CSV.upper().replace("\n", "\n,,\n"),
        CLEAN_CSV.replace("so good", '"so, good\nreally"'),
        CLEAN_CSV.replace(",", "\t").replace("so good", '"so good'),
        CLEAN_CSV.replace(",", "\t").replace("so good", '"so\tgood"'),
        CLEAN_CSV.replace(",", ", "),
        CLEAN_CSV.replace("-3.7", "－３．７"),
        CLEAN_CSV.replace("so good", "très").encode("cp1252"),
    ],
)
def test_csv_dialects_give_same_metrics(text, tmp_path):
    assert score_text(tmp_path, text) == compute_metrics(
        score_regression, np.array(PREDICTIONS), np.array(LABELS)
    )


def test_parquet_metrics_match_csv(tmp_path):
    pq.write_table(pa.table({"prediction": PREDICTIONS, "label": LABELS}), tmp_path / "a.parquet")
    assert score_file(tmp_path / "a.parquet", "prediction", "label") == score_text(
        tmp_path, CLEAN_CSV
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace("2.5", "NA"), "row 4: prediction is 'NA'"),
        (CLEAN_CSV.replace("3.0", "nan"), "row 4: 'nan' is no label"),
        (CLEAN_CSV.replace("2.5", "2,5"), "row 4 has 4 cells"),
        (CLEAN_CSV.replace("Ground Truth", "label"), "starts: 'text,Prediction,label'"),
        (CLEAN_CSV.replace("text", "prediction"), "more than one column"),
        (CLEAN_CSV + "Total,-0.8,2.4", "row 7 looks like a summary"),
        ('Prediction,Ground Truth,text\n1,1,"so\n2,2,good', "unexpected end of data"),
        (CLEAN_CSV.splitlines()[0], "no rows"),
        ("Prediction,Ground Truth\n1,good", "no prediction is one of the labels"),
    ],
)
def test_invalid_table_error_names_file_and_cause(text, message, tmp_path):
    with pytest.raises(UserError, match=f"scores.csv: .*{message}"):
        score_text(tmp_path, text)


def test_class_names_and_codes_are_scored_as_classes(tmp_path):
    expected = pytest.approx({"acc": 0.5, "f1": 1 / 3})
    assert score_text(tmp_path, "Prediction,Ground Truth\nGood,good\ngood,bad") == expected
    assert score_text(tmp_path, "Prediction,Ground Truth\n1.0,1\n1,0") == expected
    assert score_text(tmp_path, "Prediction,Ground Truth\n1,1\n1,-1") == expected
    assert score_text(tmp_path, "Prediction,Ground Truth\n2,2\n2,-2", classes=True) == expected
    with_probabilities = "Prediction,Ground Truth,p_-2,p_2\n2,2,0,1\n2,-2,0,1"
    assert score_text(tmp_path, with_probabilities) == expected


def test_ratings_require_label_range_for_polarity_metrics(tmp_path):
    stars = "Prediction,Ground Truth\n1.5,1\n4,5"
    assert score_text(tmp_path, stars) == pytest.approx({"mae": 0.75, "corr": 1})
    assert set(score_text(tmp_path, stars.replace("1.5", "-0.01"))) == {"mae", "corr"}
    assert set(score_text(tmp_path, stars.replace("1.5", "2"), classes=False)) == {"mae", "corr"}
    scores = score_text(tmp_path, stars.replace("1.5", "4"), label_range=(1, 5))
    assert (scores["acc2_non0"], scores["mae"]) == (0.5, 3)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("pos,positive\nneutral,neutral", {}, "row 2: the prediction 'pos' is none of the labels"),
        ("pos,positive\nneutral,neutral", {"classes": True}, "row 2: the prediction 'pos'"),
        ("1,1\n2,3\n0,2", {}, "row 4: the prediction '0' is none .* --classes"),
        ("0,0\n2,2\n1,-1\n1,1", {}, "row 4: the label -1 .* is ambiguous"),
        ("1.5,1\n4,5\n2,-1", {}, "row 4: the label -1 .* is ambiguous"),
        ("1.5,-2\n4,5", {}, "row 3: label 5 is not between -3 and 3"),
        ("1.5,1\n4,5", {"sims": True}, "row 3: label 5 is not between -1 and 1"),
    ],
)
def test_mismatched_classes_and_scales_are_rejected(rows, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        score_text(tmp_path, f"Prediction,Ground Truth\n{rows}", **options)


def test_declared_class_without_labels_counts_as_error(tmp_path):
    assert score_text(tmp_path, "Prediction,Ground Truth\na,a\nc,b", classes=True)["acc"] == 0.5
    table = "Prediction,Ground Truth,p_a,p_b,p_c\na,a,1,0,0\nc,b,0,0,1"
    assert score_text(tmp_path, table)["acc"] == 0.5


@pytest.mark.parametrize("labels", [[0.0, 1.5, 3.0], [-1.0, 0.0, 2.0]])
def test_regression_run_table_matches_run_metrics(labels, tmp_path):
    predictions = [0.2, 0.4, 2.5]
    columns = {"id": list("abc"), "group": [None] * 3, "label": labels, "prediction": predictions}
    pq.write_table(pa.table(columns), tmp_path / "test.parquet")
    expected = compute_metrics(score_regression, np.array(predictions), np.array(labels))
    assert score_file(tmp_path / "test.parquet", "prediction", "label") == expected


def test_chinese_scores_in_unit_range_use_sims_metrics(tmp_path):
    table = "text,Prediction,Ground Truth\n很好看,0.5,0.6\n不好看,0.3,-0.4"
    assert score_text(tmp_path, table) == score_text(tmp_path, table, sims=True)


def test_sims_metrics_clip_and_include_upper_bin_edge():
    predictions, labels = np.array([2, 0, 0.1, -0.7, 0.5]), np.array([1, -0.2, 0, -0.6, 0.8])
    expected = {"acc2": 0.8, "f1": 0.8, "acc3": 0.8, "acc5": 0.4, "mae": 0.14}
    metrics = compute_metrics(score_sims, predictions, labels)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
