"""Files as researchers publish them: other formats, several files, and invalid rows."""

import json
import pickle
import shutil

import h5py
import layouts
import numpy as np
import pytest
from builders import encode_image, write_mvsa, write_pickle
from layouts import write_csv
from PIL import Image

from rual_core.data.importers import dataset_from_arrays, import_dataset
from rual_core.data.statistics import compute_statistics
from rual_core.errors import UserError

ROWS = [
    {"text": f"très bon café {index}", "label": ["good", "bad", "fair"][index % 3]}
    for index in range(40)
]
CSV_TEXT = "text,label\n" + "".join(f"{row['text']},{row['label']}\n" for row in ROWS)
SPLIT_SLICES = {"train": slice(24), "dev": slice(24, 32), "test": slice(32, 40)}


def import_path(path, **options):
    return import_dataset(path, "ordinary", replace=True, **options)


def get_column(dataset, name):
    return dataset.table[name].to_pylist()


def assert_has_rows(dataset, rows=ROWS):
    labels = [dataset.manifest.classes[int(label)] for label in dataset.labels]
    assert get_column(dataset, "text") == [row["text"] for row in rows]
    assert labels == [row["label"] for row in rows]


def add_columns(**functions):
    return [
        row | {name: get_cell(index) for name, get_cell in functions.items()}
        for index, row in enumerate(ROWS)
    ]


def write_images(directory):
    directory.mkdir(exist_ok=True)
    for index in range(len(ROWS)):
        (directory / f"{index}.png").write_bytes(encode_image(Image.new("L", (8, 8), index)))
    return add_columns(image="{}.png".format)


def write_split_files(directory, rows, pattern="talk_{}.csv"):
    for split, row_slice in SPLIT_SLICES.items():
        write_csv(directory / pattern.format(split), rows[row_slice])


@pytest.mark.parametrize("pattern", ["talk_{}.csv", "{}_sent_emo.csv", "{}.txt"])
def test_file_names_give_splits(pattern, tmp_path):
    write_split_files(tmp_path, ROWS, pattern)
    dataset = import_path(tmp_path)
    assert_has_rows(dataset)
    assert (dataset.manifest.sizes, dataset.manifest.source.made_up) == ("24 / 8 / 8", "")


def test_split_file_errors_name_file(tmp_path):
    write_split_files(tmp_path, [*ROWS[:25], ROWS[25] | {"label": ""}, *ROWS[26:]])
    with pytest.raises(UserError, match=r"row 3 of talk_dev\.csv: '' is no label"):
        import_path(tmp_path)
    write_csv(tmp_path / "talk_dev.csv", [{"words": "a", "label": "good"}])
    with pytest.raises(UserError, match=r"talk_dev\.csv lacks the text column"):
        import_path(tmp_path)


def test_dev_and_val_files_must_be_identical(tmp_path):
    write_split_files(tmp_path, ROWS)
    shutil.copy(tmp_path / "talk_dev.csv", tmp_path / "talk_val.csv")
    assert import_path(tmp_path).manifest.sizes == "24 / 8 / 8"
    write_csv(tmp_path / "talk_val.csv", ROWS[:2])
    with pytest.raises(UserError, match=r"talk_dev\.csv and talk_val\.csv differ"):
        import_path(tmp_path)


def test_mvsa_split_directory_may_have_identical_dev_and_val(tmp_path):
    directory, splits = write_mvsa(tmp_path)
    expected = import_path(directory, splits=splits).manifest.fingerprint
    shutil.copy(splits / "dev.jsonl", splits / "val.jsonl")
    assert import_path(directory, splits=splits).manifest.fingerprint == expected


def test_dialogue_gives_ids_and_stays_in_one_split(tmp_path):
    rows = add_columns(Dialogue_ID=lambda index: index // 4, Utterance_ID=lambda index: index % 4)
    dataset = import_path(write_csv(tmp_path / "a.csv", rows))
    assert get_column(dataset, "id")[5] == "dia1_utt1"
    assert (
        len(set(zip(get_column(dataset, "group"), get_column(dataset, "split"), strict=True))) == 10
    )


def test_ids_that_restart_in_each_file_get_split_prefix(tmp_path):
    rows = add_columns(Dialogue_ID=lambda index: index // 4, Utterance_ID=lambda index: index % 4)
    write_split_files(tmp_path, [*rows[:24], *rows[:8], *rows[:8]])
    dataset = import_path(tmp_path)
    assert get_column(dataset, "id")[::24] == ["train/dia0_utt0", "valid/dia0_utt0"]
    assert not any(compute_statistics(dataset)["shared"]["groups"].values())


def test_scenes_that_restart_in_each_episode_are_distinct(tmp_path):
    rows = add_columns(
        Episode=lambda index: index // 4,
        Scene_ID=lambda index: index // 2 % 2,
        Utterance_ID=lambda index: index % 2,
    )
    assert get_column(import_path(write_csv(tmp_path / "a.csv", rows)), "id")[7] == "dia1_1_utt1"


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("document", "first_id"),
    [
        (ROWS, "0"),
        ({"data": ROWS, "version": 1}, "0"),
        ({f"clip{index}": row for index, row in enumerate(ROWS)}, "clip0"),
        ({key: dict(enumerate(row[key] for row in ROWS)) for key in ROWS[0]}, "0"),
    ],
)
def test_json_documents_are_tables(document, first_id, indent, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(document, indent=indent))
    assert_has_rows(dataset := import_path(tmp_path))
    assert get_column(dataset, "id")[0] == first_id


@pytest.mark.parametrize("delimiter", ",;\t")
def test_columns_without_header_are_chosen_by_position(delimiter, tmp_path):
    (path := tmp_path / "a.csv").write_text(
        CSV_TEXT.partition("\n")[2].replace(",", delimiter), "utf-8"
    )
    column = {"text": "1", "label": "2"}
    assert_has_rows(import_path(path, column=column, no_header=True))
    for options in {}, {"column": column}:
        with pytest.raises(UserError, match="--no-header"):
            import_path(path, **options)


def test_repeated_column_name_is_chosen_by_position(tmp_path):
    lines = [f"{index}\t{row['label']}\t{row['text']}\tx\n" for index, row in enumerate(ROWS)]
    (tmp_path / "a.tsv").write_text(
        "".join(["index\t#1 Label\t#3 String\t#3 String\n", *lines]), "utf-8"
    )
    assert_has_rows(import_path(tmp_path / "a.tsv", column={"text": "3", "label": "2"}))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_excel_text_encodings_are_decoded(encoding, tmp_path):
    pytest.importorskip("charset_normalizer")
    (tmp_path / "a.txt").write_text(CSV_TEXT.replace(",", "\t"), encoding, newline="\r\n")
    assert_has_rows(dataset := import_path(tmp_path / "a.txt"))
    assert ("Windows-1252" in dataset.manifest.provenance) == (encoding == "cp1252")


def test_workbook_is_read_from_its_only_matching_worksheet(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("rows")
    for cells in ["Reviews"], [], ["Text", "Label", "Remark"], *([*row.values()] for row in ROWS):
        sheet.append(cells)
    workbook.save(path := tmp_path / "a.xlsx")
    assert_has_rows(import_path(path))
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(UserError, match="worksheets 'rows', 'rows Copy' each contain a table"):
        import_path(path)


def test_invalid_rows_are_listed_in_one_error_or_skipped(tmp_path):
    rows = write_images(tmp_path)
    rows[0]["label"] = rows[5]["label"] = ""
    (tmp_path / "3.png").write_bytes((tmp_path / "3.png").read_bytes()[:45])
    (tmp_path / "17.png").unlink()
    np.save(tmp_path / "audio.npy", np.arange(40)[:, None])
    path = write_csv(tmp_path / "a.csv", rows)
    summary = "4 of 40 rows (2 without a label, 1 with an unreadable image, 1 with a missing image)"
    with pytest.raises(
        UserError, match=r"(?s)--skip-invalid.*row 2:.*3\.png.*row 7:.*17\.png"
    ) as error:
        import_path(path)
    assert summary in str(error.value)
    dataset = import_path(path, skip_invalid=True, features=[(None, tmp_path / "audio.npy")])
    indices = [index for index in range(40) if index not in (0, 3, 5, 17)]
    assert_has_rows(dataset, [rows[index] for index in indices])
    assert dataset.features("audio").take(np.arange(36))[0].ravel().tolist() == indices
    assert get_column(dataset, "image")[-1] == (tmp_path / "39.png").read_bytes()
    assert f"Skipped {summary}: row 2, row 5, row 7, row 19." in dataset.manifest.source.made_up


def test_invalid_rows_of_pickles_and_mvsa_are_skipped(tmp_path):
    clips = layouts.make_default_clips()
    clips[0].label = np.nan
    manifest = import_path(layouts.write_mag_bert(tmp_path, clips)[0], skip_invalid=True).manifest
    assert manifest.sizes == "3 / 4 / 4" and "Skipped 1 of 12 rows" in manifest.provenance
    directory, splits = write_mvsa(tmp_path)
    (directory / "data/7.jpg").write_text("not an image")
    assert "id 7." in import_path(directory, splits=splits, skip_invalid=True).manifest.provenance


def test_images_are_found_in_one_subdirectory_or_by_option(tmp_path):
    path = write_csv(tmp_path / "a.csv", write_images(tmp_path / "images"))
    assert import_path(path).manifest.has_images
    write_images(tmp_path / "thumbnails")
    with pytest.raises(UserError, match=r"no row is valid.*--images DIR"):
        import_path(path)
    assert import_path(path, images=tmp_path / "images").manifest.has_images


def test_blank_image_cell_is_absent(tmp_path):
    rows = write_images(tmp_path)
    rows[0]["image"] = ""
    dataset = import_path(write_csv(tmp_path / "a.csv", rows))
    assert dataset.manifest.has_images and get_column(dataset, "image")[0] is None
    assert compute_statistics(dataset)["empty"]["image"] == 1


@pytest.mark.parametrize("has_id_array", [False, True])
def test_id_without_features_is_absent(has_id_array, tmp_path):
    ids, features = [f"clip{index}" for index in range(1, 40)], np.ones((39, 5, 3))
    arrays = (
        {"id": ids, "audio": features} if has_id_array else dict(zip(ids, features, strict=True))
    )
    np.savez(tmp_path / "audio.npz", **arrays)
    path = write_csv(tmp_path / "a.csv", add_columns(id="clip{}".format))
    dataset = import_path(path, features=[(None, tmp_path / "audio.npz")])
    assert dataset.features("audio").lengths.tolist() == [0] + [5] * 39
    assert "audio.npz lacks 1 of 40 ids" in dataset.manifest.provenance


def test_feature_keys_must_cover_row_positions(tmp_path):
    np.savez(tmp_path / "audio.npz", **{str(index + 1): np.ones(3) for index in range(40)})
    with pytest.raises(UserError, match="rows' positions from 0"):
        import_path(write_csv(tmp_path / "a.csv", ROWS), features=[(None, tmp_path / "audio.npz")])


@pytest.mark.parametrize("write", [layouts.write_mmsa, layouts.write_mult_vectors])
def test_pickle_may_lack_vision_or_omit_text(write, tmp_path):
    path, _ = write(tmp_path, layouts.make_default_clips())
    splits = pickle.loads(path.read_bytes())
    for split in splits.values():
        del split["vision"]
    write_pickle(path, splits)
    assert list(import_path(path).manifest.modality_specs) == ["text", "audio"]
    assert list(import_path(path, ignore=["text"]).manifest.modality_specs) == ["audio"]


@pytest.mark.parametrize(
    ("cells", "ignore"),
    [({}, []), ({"text": ""}, []), ({"text": "a"}, ["text"]), ({"utterance": "a"}, ["text"])],
)
def test_dataset_may_have_no_text(cells, ignore, tmp_path):
    np.save(tmp_path / "audio.npy", audio := np.ones((40, 5, 3)))
    path = write_csv(tmp_path / "a.csv", [cells | {"label": row["label"]} for row in ROWS])
    dataset = import_path(path, ignore=ignore, features=[(None, tmp_path / "audio.npy")])
    assert not dataset.manifest.has_text and list(compute_statistics(dataset)["empty"]) == ["audio"]
    labels = [row["label"] for row in ROWS]
    expected = dataset_from_arrays("arrays", None, labels, features={"audio": audio}, replace=True)
    assert dataset.manifest.fingerprint == expected.manifest.fingerprint


def test_dataframe_pickle_error_names_conversion(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"\x80\x02cpandas\nDataFrame\n.")
    with pytest.raises(UserError, match=r"pandas DataFrame.*to_parquet"):
        import_path(tmp_path / "a.pkl")


@pytest.mark.parametrize("is_keyed_by_id", [False, True])
def test_hdf5_file_is_read_as_features(is_keyed_by_id, tmp_path):
    features = np.random.default_rng(0).normal(size=(40, 5, 3)).astype("f4")
    with h5py.File(feature_path := tmp_path / "audio.h5", "w") as file:
        keyed_arrays = {f"clip{index}": array for index, array in enumerate(features)}
        file.update(keyed_arrays if is_keyed_by_id else {"data": features})
    with pytest.raises(UserError, match=r"HDF5 .* --features"):
        import_path(feature_path)
    path = write_csv(tmp_path / "a.csv", add_columns(id="clip{}".format))
    dataset = import_path(path, features=[(None, feature_path)])
    np.testing.assert_array_equal(dataset.features("audio")[11], features[11])


def test_repeated_video_ids_are_numbered(tmp_path):
    layouts.write_mmim(tmp_path, layouts.make_default_clips())
    for path in tmp_path.glob("*.pkl"):
        items = pickle.loads(path.read_bytes())
        write_pickle(path, [(inputs, label, name[:-3]) for inputs, label, name in items])
    dataset = import_path(tmp_path)
    assert get_column(dataset, "id")[:2] == ["-video00000$_$0", "-video00000$_$1"]
    assert get_column(dataset, "group")[:2] == ["-video00000"] * 2


def test_columns_that_merge_all_groups_are_named(tmp_path):
    rows = add_columns(topic=lambda index: index // 4, speaker=lambda index: index % 4)
    path, column = write_csv(tmp_path / "a.csv", rows), {"group": "topic"}
    with pytest.raises(UserError, match=r"topic or speaker .* 40 of 40 rows .* --ignore speaker"):
        import_path(path, column=column)
    assert import_path(path, column=column, ignore=["speaker"]).manifest.sizes == "32 / 4 / 4"


def test_real_mosei_vision_is_absent_for_unlisted_ids(real_data):
    features = [("vision", real_data / "mosei/vision.npz")]
    manifest = import_path(real_data / "mosei/label.csv", features=features).manifest
    assert manifest.widths == {"vision": 35} and "lacks 206 of 22856" in manifest.provenance


def test_real_ravdess_imports_without_text(real_data):
    features = [(name, real_data / f"ravdess/{name}.npz") for name in ("audio", "vision")]
    dataset = import_path(real_data / "ravdess/label.csv", ignore=["text"], features=features)
    assert dataset.manifest.modalities == "audio (74), vision (35)"
