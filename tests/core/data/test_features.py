"""Padding, absent modalities, and the formats of feature vectors in tables."""

import pickle

import layouts
import numpy as np
import pytest
import torch
from builders import write_pickle

from rual_core.data.importers import dataset_from_arrays, import_dataset, read_unlabeled_samples
from rual_core.data.importers.arrays import make_unlabeled_sample
from rual_core.data.manifest import Manifest
from rual_core.errors import UserError


def write_table(directory, **columns):
    """Write six rows whose cells cycle through the values of `columns`."""
    rows = [
        {"text": f"text {row}", "label": row % 2, "split": layouts.SPLITS[row // 2]}
        | {name: cells[row % len(cells)] for name, cells in columns.items()}
        for row in range(6)
    ]
    return layouts.write_csv(directory / "table.csv", rows)


def read_lengths(path, **options):
    """Return the stored audio lengths, and assert that prediction reads the same lengths."""
    dataset = import_dataset(path, "features", replace=True, **options)
    lengths = dataset.features("audio").lengths.tolist()
    with read_unlabeled_samples(path, ["text", "audio"], **options) as samples:
        assert [
            min(sample.features["audio"].shape[0], sample.features["audio"].size)
            for sample in samples
        ] == lengths
    return lengths


@pytest.mark.parametrize("write", [layouts.write_mmsa, layouts.write_mult_vectors])
@pytest.mark.parametrize("is_standardized", [False, True])
def test_padding_side_does_not_change_fingerprint(write, is_standardized, tmp_path):
    path, _ = write(tmp_path, layouts.make_default_clips())
    expected = import_dataset(path, "features", replace=True).manifest.fingerprint
    splits = pickle.loads(path.read_bytes())
    for split in splits.values():
        for name in split.keys() & {"text", "audio", "vision"}:
            split[name] = np.roll(split[name], -3 if write is layouts.write_mmsa else 3, axis=1)
            if is_standardized and write is layouts.write_mmsa:
                split[name][:, :-3] = -0.5
    manifest = import_dataset(write_pickle(path, splits), "features", replace=True).manifest
    assert manifest.fingerprint == expected


@pytest.mark.parametrize(
    "write",
    [
        *(
            layouts.write_mmsa,
            layouts.write_mmsa_aligned,
            layouts.write_mult,
            layouts.write_mult_unaligned,
        ),
        *(
            layouts.write_mag_bert,
            layouts.write_mmim,
            layouts.write_sdk,
            layouts.write_csv_with_feature_files,
        ),
    ],
)
@pytest.mark.parametrize("step_count", [1, 3])
def test_zero_sequence_is_absent_in_pickles_and_padded_arrays(write, step_count, tmp_path):
    clips = layouts.make_clips([(["so"] * step_count, -1.5)] * 6)
    clips[0].audio *= 0
    path, options = write(tmp_path, clips)
    length = step_count + 2 * (write is layouts.write_mmsa_aligned)
    assert read_lengths(path, **options) == [0] + [length] * 5
    assert (
        import_dataset(path, "features", replace=True, **options).manifest.mean_lengths["audio"]
        == length
    )


def test_single_zero_vector_is_a_value_and_several_are_absent(tmp_path):
    cells = ["[]", "[0, 0]", "", "[[0, 0], [0, 0]]", "[[0, 0], [0, 1]]", "[NaN, NaN]"]
    assert read_lengths(write_table(tmp_path, audio=cells)) == [0, 1, 0, 0, 2, 0]
    for cell, size in (None, 0), ([0, 0], 2), (np.zeros((2, 2)), 0):
        assert make_unlabeled_sample({"audio": cell}, 0, ["audio"]).features["audio"].size == size
    features = {"audio": np.zeros((20, 2))}
    dataset = dataset_from_arrays(
        "features", ["a"] * 20, [0, 1] * 10, features=features, replace=True
    )
    assert dataset.features("audio").lengths.tolist() == [1] * 20


@pytest.mark.parametrize(
    "write",
    [
        layouts.write_mmsa,
        layouts.write_mult,
        layouts.write_misa,
        layouts.write_sdk,
        layouts.write_parquet,
    ],
)
def test_modality_absent_from_training_is_rejected_unless_ignored(write, tmp_path):
    clips = layouts.make_default_clips()
    for clip in clips:
        clip.audio *= clip.split != "train"
    path, options = write(tmp_path, clips)
    with pytest.raises(UserError, match=r"audio is absent .* every training row.*--ignore audio"):
        import_dataset(path, "features", replace=True, **options)
    dataset = import_dataset(path, "features", replace=True, ignore=["audio"], **options)
    assert dataset.manifest.auxiliary_modalities == ["vision"]


@pytest.mark.parametrize(
    "format_cell",
    [str, repr, lambda array: str(list(array)), lambda array: repr(torch.tensor(array))],
)
@pytest.mark.parametrize("values", [[0.5, -2, 1], [[0.5, -2], [1, 0.25]]])
def test_printed_arrays_parse_as_vectors(format_cell, values, tmp_path):
    path = write_table(tmp_path, audio=[format_cell(np.array(values, "f4"))])
    steps = import_dataset(path, "features", replace=True).features("audio")[0]
    np.testing.assert_array_equal(steps, np.atleast_2d(values))


def test_abbreviated_array_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"row 2: audio .*'\.\.\.' replaces"):
        import_dataset(write_table(tmp_path, audio=[str(np.ones(2000))]), "features", replace=True)


def test_numeric_columns_are_listed_as_unused_or_form_a_modality(tmp_path):
    path = write_table(tmp_path, f_10=[3, 0, ""], f_2=[2, 0, ""], pitch=[1, 0, ""], note=["x"])
    manifest = import_dataset(path, "features", replace=True).manifest
    assert manifest.source.unused_columns == ["f_10", "f_2", "pitch", "note"]
    options = {"feature_columns": {"audio": ["Pitch", "f_*"]}}
    assert read_lengths(path, **options) == [1, 1, 0] * 2
    dataset = import_dataset(path, "features", replace=True, **options)
    assert dataset.features("audio")[0].tolist() == [[1, 2, 3]]
    assert dataset.manifest.source.unused_columns == ["note"]


@pytest.mark.parametrize("cell", ["high", "1,234"])
def test_ambiguous_numeric_cell_is_rejected(cell, tmp_path):
    path = write_table(tmp_path, pitch=["1.5", cell])
    with pytest.raises(UserError, match=f"row 3: pitch is '{cell}'"):
        import_dataset(path, "features", replace=True, feature_columns={"audio": ["pitch"]})


def test_manifest_of_format_1_validates_and_has_a_token_limit(tmp_path):
    manifest = import_dataset(write_table(tmp_path), "features", replace=True).manifest
    fields = manifest.model_dump(exclude={"text_script", "source"}) | {"format": 1}
    for source, expected in (
        ({"layout": "table"}, 512),
        ({"layout": "mmsa"}, 50),
        ({"layout": "table", "benchmark": "mosei"}, 50),
        ({"layout": "mvsa", "benchmark": "mvsa-qmf"}, 512),
    ):
        assert Manifest.model_validate(fields | {"source": source}).default_max_tokens == expected


def test_provenance_reports_all_empty_texts(tmp_path):
    path = write_table(tmp_path, text=[""], audio=["[1, 2]"])
    assert (
        "Every text is empty." in import_dataset(path, "features", replace=True).manifest.provenance
    )
