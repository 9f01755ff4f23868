"""Unbalanced quotes, repeated headers, and nesting limits."""

import csv
import json
import zipfile

import layouts
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from builders import encode_image, write_mvsa
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rual_core.data.bounded_json import parse_json
from rual_core.data.importers import import_dataset
from rual_core.data.tables import read_table
from rual_core.errors import UserError

COLUMN_ORDERS = st.sampled_from(
    [["text", "label"], ["label", "text"], ["id", "text"], ["id", "text", "label"]]
)
DELIMITERS = st.sampled_from(",;|")
LABELS = st.sampled_from([["bad", "good"], [0, 1, 2], [index / 7 - 3 for index in range(50)]])
DEEP_JSON = "[" * 100_000 + "1" + "]" * 100_000


def make_rows(labels=("bad", "good")):
    return [
        {"id": f"clip{index}", "text": f"review {index}", "label": labels[index % len(labels)]}
        for index in range(50)
    ]


def import_text(directory, text):
    (directory / "a.csv").write_text(text, "utf-8")
    return import_dataset(directory / "a.csv", "malformed", replace=True)


@given(COLUMN_ORDERS, DELIMITERS, LABELS, st.integers(2, 20), st.integers(1, 25))
def test_quotes_that_merge_rows_are_rejected(
    tmp_path_factory, columns, delimiter, labels, first_index, distance
):
    rows = make_rows(labels)
    rows[first_index]["text"] = '"so it starts'
    rows[first_index + distance]["text"] = 'and so it ends"'
    lines = [columns, *([str(row[name]) for name in columns] for row in rows)]
    path = tmp_path_factory.mktemp("quotes") / "a.csv"
    path.write_text("\n".join(map(delimiter.join, lines)))
    with pytest.raises(
        UserError, match=f"row {first_index + 2}: a quote .* row {first_index + distance + 2}"
    ):
        read_table(path, [[name] for name in columns])


@given(
    COLUMN_ORDERS,
    DELIMITERS,
    LABELS,
    st.lists(st.sampled_from(["", "well, good", "good; 1, 2", 'a "b",c', "ok"]), min_size=2),
)
def test_quoted_multi_line_texts_are_preserved(tmp_path_factory, columns, delimiter, labels, lines):
    rows = make_rows(labels)
    rows[7]["text"] = "\n".join([*lines, "end"])
    path = tmp_path_factory.mktemp("quotes") / "a.csv"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    texts = read_table(path, [[name] for name in columns]).get_texts("text")
    assert texts == [row["text"].strip() for row in rows]


@pytest.mark.parametrize("header", ["text,label", "\ufeffText, Label", '\ufeff"text","label"'])
def test_repeated_header_is_skipped(header, tmp_path):
    body = "".join(f"review {index},{'ab'[index % 2]}\n" for index in range(10))
    manifest = import_text(tmp_path, f"text,label\n{body}{header}\n{body}{header}").manifest
    assert (manifest.classes, sum(manifest.splits.values())) == (["a", "b"], 20)


def test_header_that_cannot_be_skipped_is_rejected(tmp_path):
    with pytest.raises(UserError, match="row 3 repeats the header in another order"):
        import_text(tmp_path, "text,label\nx,a\nlabel,text\nb,y")
    rows = [*make_rows(), {"id": "id", "text": "text", "label": "label"}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    with pytest.raises(UserError, match="row 51 repeats the header"):
        import_dataset(tmp_path / "a.parquet", "malformed", replace=True)


def test_image_name_may_start_with_a_tilde(tmp_path):
    (tmp_path / "~lock0.jpg").write_bytes(content := encode_image(Image.new("L", (2, 2))))
    path = layouts.write_csv(
        tmp_path / "a.csv", [row | {"image": "~lock0.jpg"} for row in make_rows()]
    )
    assert import_dataset(path, "malformed", replace=True).table["image"][0].as_py() == content


def test_deeply_nested_json_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"row 2: audio .* nested deeper"):
        import_text(tmp_path, f"text,label,audio\na,0,{DEEP_JSON}\nb,1,\nc,0,\nd,1,")
    with pytest.raises(UserError, match="nested deeper than 32"):
        import_text(tmp_path, f'{{"text": {DEEP_JSON}, "label": 1}}')
    directory, splits = write_mvsa(tmp_path)
    (splits / "test.jsonl").write_text(DEEP_JSON)
    with pytest.raises(UserError, match=r"test\.jsonl .* nested deeper than 32"):
        import_dataset(directory, "malformed", splits, replace=True)


@given(st.text('[]{}"\\a'), st.integers(1, 40))
def test_json_depth_ignores_brackets_in_strings(text, depth):
    document = "[" * depth + json.dumps(text + "[" * 40) + "]" * depth
    if depth <= 32:
        assert parse_json(document) == json.loads(document)
    else:
        with pytest.raises(ValueError, match="nested deeper"):
            parse_json(document)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("inner.zip", "zip inside a zip"),
        ("inner.csv", "zip inside a zip"),
        ("a/" * 1500 + "inner.csv", "over 32 directories deep"),
    ],
    ids=["zip", "renamed zip", "deep entry"],
)
def test_nested_archive_is_rejected(entry, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "inner.zip", "w") as archive:
        archive.writestr("a.csv", "text,label")
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as archive:
        archive.write(tmp_path / "inner.zip", entry)
    with pytest.raises(UserError, match=message):
        import_dataset(tmp_path / "outer.zip", "malformed", replace=True)


def test_directory_cycle_is_rejected(tmp_path):
    (tmp_path / "loop").symlink_to(".")
    with pytest.raises(UserError, match="no data is within 32 directory levels"):
        import_dataset(tmp_path, "malformed", replace=True)
