import json

import numpy as np
import pytest
from builders import encode_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rual_core.data.importers import import_dataset
from rual_core.data.splits import complete_splits
from rual_core.data.statistics import compute_statistics
from rual_core.errors import UserError

VALID_CSV = """id,text,label,split
0001,NA,-1.5,train
-3g5yACwYnA,so good,2,train
1e5,null,0.25,valid
1,très bien,3,test
"""


@pytest.fixture
def import_csv(tmp_path):
    def import_table(text, **options):
        (tmp_path / "mine.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return import_dataset(tmp_path / "mine.csv", "mine", replace=True, **options)

    return import_table


def get_column(dataset, name):
    return dataset.table[name].to_pylist()


def test_ids_and_texts_are_preserved_verbatim(import_csv):
    dataset = import_csv(VALID_CSV)
    assert get_column(dataset, "id") == ["0001", "-3g5yACwYnA", "1e5", "1"]
    assert get_column(dataset, "text") == ["NA", "so good", "null", "très bien"]
    assert get_column(dataset, "label") == [-1.5, 2, 0.25, 3]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace(",", ";").replace(".", ","),
        "sep=;\n" + VALID_CSV.replace(",", ";"),
        "My data\n\n" + VALID_CSV.replace("\n", "\n,,,\n"),
        VALID_CSV.replace("id,text,label,split", "ID, Text ,LABEL,Split").replace("valid", "Dev"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace("train", "ｔｒａｉｎ"),
        VALID_CSV.replace("\n", ",\n"),
        VALID_CSV.replace("so good", '"so good"'),
    ],
)
def test_csv_dialect_does_not_change_fingerprint(text, import_csv):
    assert import_csv(text).manifest.fingerprint == import_csv(VALID_CSV).manifest.fingerprint


def test_unbalanced_tsv_quotes_are_literal_and_merge_no_rows(import_csv):
    text = VALID_CSV.replace(",", "\t").replace("NA", '"NA').replace("null", 'null"')
    assert get_column(import_csv(text), "text") == ['"NA', "so good", 'null"', "très bien"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_CSV.replace("0.25", ""), "row 4: '' is no label"),
        (VALID_CSV.replace("0.25", "7"), "row 4: label 7 is not between -3 and 3"),
        (VALID_CSV.replace("0.25", "good"), "row 4: the label 'good' is not a number"),
        (VALID_CSV.replace("-1.5", "1.5"), "sign is no polarity.*--label-range"),
        (VALID_CSV.replace("1e5", "1"), "row 5 .*used before"),
        (VALID_CSV.replace("1e5", ""), "row 4: the id is empty"),
        (VALID_CSV.replace("valid", "holdout"), "row 4: the split is 'holdout'"),
        (VALID_CSV.replace("so good", "so, good"), "row 3 has 5 cells"),
        (VALID_CSV.replace("text", "words"), "no text column .*--column text=NAME"),
        ("text,label\n,1\n,-1", "every text is empty"),
        (VALID_CSV.replace("label", "y"), "no header names .*--column label=NAME"),
        (
            VALID_CSV.replace("NA", "éé").encode().replace(b"null", b"\xe8"),
            "row 4: text is not UTF-8",
        ),
        ('{"text": "a", "label": 1}\n{"text": "b"', "row 2 is not one JSON object"),
        ('{"text": "a", "label": 1}\n{"text": "b"}', "row 2: '' is no label"),
    ],
)
def test_invalid_table_error_names_file_and_row(text, message, import_csv):
    with pytest.raises(UserError, match=f"(?s)mine.csv: .*{message}"):
        import_csv(text)


def make_labeled_csv(labels):
    return "text,label\n" + "".join(
        f"text {index},{label}\n" for index, label in enumerate(labels * 10)
    )


def test_labels_parse_as_classes_or_scaled_scores(import_csv):
    assert import_csv(make_labeled_csv(["Good", "bad", "GOOD"])).manifest.classes == ["bad", "good"]
    assert import_csv(make_labeled_csv([10, 2, "2.0"])).manifest.classes == ["2", "10"]
    assert import_csv(make_labeled_csv([-1, 0, 1])).manifest.classes == ["-1", "0", "1"]
    assert set(import_csv(make_labeled_csv([-1, 1]), label_range=(-3, 3)).labels) == {-1, 1}
    assert not import_csv(make_labeled_csv([-2, 1])).manifest.classes
    assert import_csv(make_labeled_csv([-2, 1]), classes=True).manifest.classes == ["-2", "1"]
    assert set(import_csv(make_labeled_csv([1, 3, 4]), label_range=(1, 5)).labels) == {-3, 0, 1.5}


def test_columns_can_be_mapped_or_ignored(import_csv):
    rows = [
        {"Post": f"{index}", "text": "no", "y": index % 2, "tokens": [1] * index}
        for index in range(1, 9)
    ]
    text, names = "\n".join(map(json.dumps, rows)), {"text": "post", "label": "Y"}
    with pytest.raises(UserError, match=r"row 2 .* widths"):
        import_csv(text, column=names)
    assert get_column(import_csv(text, column=names, ignore=["tokens"]), "text")[:2] == ["1", "2"]


def test_row_without_vectors_has_zero_steps(import_csv):
    rows = [
        {"text": "a", "label": index % 2, "audio": [[1, 2]] * index or None} for index in range(4)
    ]
    dataset = import_csv("\n".join(map(json.dumps, rows)))
    assert dataset.features("audio").lengths.tolist() == [0, 1, 2, 3]
    assert compute_statistics(dataset)["empty"]["audio"] == 1


def test_feature_files_are_matched_by_id_and_never_unpickled(import_csv, tmp_path):
    ids, file = ["1", "1e5", "0001", "-3g5yACwYnA"], tmp_path / "a.npz"
    np.savez(file, id=ids, audio=np.arange(4)[:, None])
    dataset = import_csv(VALID_CSV, features=[(None, file)])
    assert dataset.features("audio").take(np.arange(4))[0].ravel().tolist() == [2, 3, 1, 0]
    for arrays, message in (
        ({"id": ["x"], "audio": np.ones((1, 2))}, "match none such as '0001'"),
        ({"audio": np.ones((3, 2))}, r"shape \(3, 2\), not 4 rows"),
        ({"audio": np.array([print] * 4)}, "numeric NumPy file"),
    ):
        np.savez(file, **arrays)
        with pytest.raises(UserError, match=f"a.npz.*{message}"):
            import_csv(VALID_CSV, features=[(None, file)])


def test_image_paths_are_table_relative_and_errors_name_row(import_csv, tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(4):
        (tmp_path / f"in/{index}.png").write_bytes(encode_image(Image.new("L", (2, 2), index)))
    text = "text,label,file\n" + "".join(
        f"t{index},{index % 2},in\\{index}.png\n" for index in range(4)
    )
    assert get_column(import_csv(text), "image")[2] == (tmp_path / "in/2.png").read_bytes()
    (tmp_path / "in/2.png").write_bytes((tmp_path / "in/2.png").read_bytes()[:45])
    with pytest.raises(UserError, match=r"row 4: cannot read the image .*2\.png"):
        import_csv(text)
    (tmp_path / "in/1.png").unlink()
    with pytest.raises(UserError, match=r"row 3: .*1\.png: No such file"):
        import_csv(text)


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 3)), min_size=1), st.integers(0, 9))
def test_generated_split_is_disjoint_by_video_and_speaker(video_voices, seed):
    videos = [video for video, _ in video_voices] + [31, 32]
    speakers = [(video // 4, voice) for video, voice in video_voices] + [31, 32]
    splits, _ = complete_splits(
        ["train"] * len(videos), [0] * len(videos), seed, group_columns=[videos, speakers]
    )
    assert set(splits) == {"train", "valid", "test"}
    for keys in videos, speakers:
        assert len(set(zip(keys, splits, strict=True))) == len(set(keys))


@pytest.mark.parametrize("duplicated_column", ["text", "image"])
def test_generated_split_groups_duplicates_when_all_rows_repeat(
    duplicated_column, import_csv, tmp_path
):
    lines = ["text,label,image"]
    for index in range(120):
        keys = {"text": index, "image": index, duplicated_column: index % 24}
        (tmp_path / f"{index}.png").write_bytes(encode_image(Image.new("L", (2, 2), keys["image"])))
        lines.append(f"post {keys['text']},{index % 2},{index}.png")
    dataset = import_csv("\n".join(lines))
    assert (
        len(
            set(
                zip(
                    get_column(dataset, duplicated_column),
                    get_column(dataset, "split"),
                    strict=True,
                )
            )
        )
        == 24
    )


def test_duplicates_that_link_all_rows_fall_back_to_one_input_column():
    texts, images = [f"t{i % 24}" for i in range(600)], [b"%d" % (i % 25) for i in range(600)]
    splits, _ = complete_splits(
        ["train"] * 600, range(600), 0, load_input_columns=lambda: [texts, images]
    )
    assert len(set(zip(texts, splits, strict=True))) == 24


def test_missing_validation_split_is_drawn_from_train_only():
    splits, note = complete_splits(["train"] * 50 + ["test"] * 5, [0] * 55, 0)
    assert (splits.count("valid"), splits[50:]) == (5, ["test"] * 5) and "valid, with" in note


def test_statistics_count_truncated_empty_and_shared_samples(import_csv):
    rows = ["a,Same,-1,train", f"a,{'so. ' * 256},1,train", "b,,1.4,valid", "a,same,3,test"]
    statistics = compute_statistics(import_csv("\n".join(["speaker,text,label,split", *rows])))
    assert (statistics["truncated"]["texts_at_least"], statistics["empty"]["text"]) == (1, 1)
    assert statistics["labels"]["1"] == {"train": 1, "valid": 1, "test": 0}
    assert statistics["lengths"]["text"] == {"min": 0, "median": 1, "max": 256}
    expected = {"valid in train": 0, "test in train": 1, "test in valid": 0}
    assert statistics["shared"] == {"texts": expected, "groups": expected}


@pytest.mark.parametrize(
    ("name", "sizes"), [("mosi", "1284 / 229 / 686"), ("mosei", "16326 / 1871 / 4659")]
)
def test_real_label_tables_import_without_benchmark_provenance(name, sizes, real_data):
    manifest = import_dataset(real_data / name / "label.csv", "words", replace=True).manifest
    assert (manifest.sizes, manifest.auxiliary_modalities, manifest.classes) == (sizes, [], [])
    assert manifest.provenance.startswith("Not the benchmark")
