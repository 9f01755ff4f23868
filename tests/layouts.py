"""Writers that store one list of clips in each supported import layout."""

import csv
import json
from dataclasses import dataclass

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from builders import write_pickle

SPLITS = "train", "valid", "test"
STEPS = 9


@dataclass
class Clip:
    video: str
    number: int
    split: str
    words: list
    label: float
    audio: np.ndarray
    """(words, 3)"""
    vision: np.ndarray
    """(words, 2)"""

    @property
    def text(self):
        return " ".join(self.words)

    @property
    def row(self):
        return {
            "video_id": self.video,
            "clip_id": self.number,
            "text": self.text,
            "label": self.label,
            "mode": self.split,
        }


def make_clips(words_and_labels, seed=0):
    """Build two clips per video, and assign the videos to splits round-robin."""
    rng, clips = np.random.default_rng(seed), []
    for index, (words, label) in enumerate(words_and_labels):
        audio, vision = (rng.uniform(1, 2, (len(words), width)).astype("f4") for width in (3, 2))
        video = f"-video{index // 2:05}"
        clips.append(
            Clip(video, index % 2 + 1, SPLITS[index // 2 % 3], words, label, audio, vision)
        )
    return clips


def make_default_clips(count=12):
    return make_clips([(["the", "film", f"no{index}"], index % 7 - 3.0) for index in range(count)])


def group_by_split(clips, build_split, names=SPLITS):
    return {
        name: build_split([clip for clip in clips if clip.split == split])
        for split, name in zip(SPLITS, names, strict=True)
    }


def pad_sequences(arrays, get_left_padding=lambda array: 0, steps=STEPS):
    return np.stack(
        [
            np.pad(
                array,
                [(get_left_padding(array), steps - len(array) - get_left_padding(array)), (0, 0)],
            )
            for array in arrays
        ]
    )


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_label_table(directory, clips):
    return write_csv(directory / "label.csv", [clip.row for clip in clips])


def write_mmsa(directory, clips, aligned=False):
    def build_split(split_clips):
        split = {
            "id": [f"{clip.video}$_${clip.number}" for clip in split_clips],
            "raw_text": [clip.text for clip in split_clips],
            "regression_labels": [clip.label for clip in split_clips],
            "text_bert": pad_sequences(
                [np.ones((len(clip.words) + 2, 3)) for clip in split_clips]
            ).transpose(0, 2, 1),
        }
        for name in "audio", "vision":
            split[name] = pad_sequences(
                [getattr(clip, name) for clip in split_clips], lambda _: int(aligned)
            )
            split |= (
                {} if aligned else {f"{name}_lengths": [len(clip.words) for clip in split_clips]}
            )
        return split

    return write_pickle(directory / "data.pkl", group_by_split(clips, build_split)), {}


def write_mmsa_aligned(directory, clips):
    return write_mmsa(directory, clips, aligned=True)


def write_mult_vectors(directory, clips, steps=(STEPS, STEPS, STEPS)):
    def build_split(split_clips):
        sequences = {
            "text": [np.ones((len(clip.words), 4)) for clip in split_clips],
            "audio": [clip.audio for clip in split_clips],
            "vision": [clip.vision for clip in split_clips],
        }
        split = {
            name: pad_sequences(sequences[name], lambda array, size=size: size - len(array), size)
            for name, size in zip(sequences, steps, strict=True)
        }
        ids = [[f"{clip.video}_{clip.number}", "0.0", "1.0"] for clip in split_clips]
        labels = [[[clip.label, 0, 1]] for clip in split_clips]
        return split | {"id": np.array(ids, "S"), "labels": np.array(labels)}

    return write_pickle(directory / "data.pkl", group_by_split(clips, build_split)), {}


def write_mult_unaligned(directory, clips):
    return write_mult_vectors(directory, clips, (STEPS, 20, 30))[0], {
        "labels": write_label_table(directory, clips)
    }


def write_mult(directory, clips):
    return write_mult_vectors(directory, clips)[0], {"labels": write_label_table(directory, clips)}


def make_item_builder(get_inputs):
    return lambda split_clips: [
        (get_inputs(clip), np.array([[clip.label]]), f"{clip.video}[{clip.number}]")
        for clip in split_clips
    ]


def write_mag_bert(directory, clips):
    splits = group_by_split(
        clips,
        make_item_builder(lambda clip: (clip.words, clip.vision, clip.audio)),
        ["train", "dev", "test"],
    )
    return write_pickle(directory / "data.pkl", splits), {}


def write_misa(directory, clips, get_extra_inputs=lambda clip: ()):
    build_split = make_item_builder(
        lambda clip: (
            np.arange(len(clip.words)),
            clip.vision,
            clip.audio,
            clip.words,
            *get_extra_inputs(clip),
        )
    )
    for name, split in group_by_split(clips, build_split, ["train", "dev", "test"]).items():
        write_pickle(directory / f"{name}.pkl", split)
    return directory, {}


def write_mmim(directory, clips):
    return write_misa(directory, clips, lambda clip: (len(clip.vision), len(clip.audio)))


def write_csd(path, root, videos):
    with h5py.File(path, "w") as file:
        for video, rows in videos.items():
            features, intervals = zip(*rows, strict=True)
            file[f"{root}/data/{video}/features"] = np.array(features)
            file[f"{root}/data/{video}/intervals"] = np.array(intervals, float)


def write_sdk(directory, clips, delay=0):
    """Write .csd files with one second and two frames per word, and a pause before each clip."""
    files = {name: {} for name in ("words", "COVAREP", "FACET 4.2", "All Labels")}
    end_times = {}
    for clip in clips:
        words, audio, vision, labels = (
            file_videos.setdefault(clip.video, []) for file_videos in files.values()
        )
        start = time = end_times.get(clip.video, 0) + 1
        words.append(([b"sp"], (time - 1, time)))
        for rows, frames in (audio, clip.audio), (vision, clip.vision):
            rows.append((99 + 0 * frames[0], (time - 1, time)))
        for index, word in enumerate(clip.words):
            words.append(([word.encode()], (time, time + 1)))
            for rows, frames in (audio, clip.audio), (vision, clip.vision):
                rows += [
                    (frames[index] - 1, (time, time + 0.5)),
                    (frames[index] + 1, (time + 0.5, time + 1)),
                ]
            time += 1
        labels.append(([clip.label, *[0] * 6], (start + delay, time + delay)))
        end_times[clip.video] = time
    for file_index, (root, videos) in enumerate(files.items()):
        write_csd(directory / f"{file_index}.csd", root, videos)
    return directory, {"labels": write_label_table(directory, clips)}


def make_list_rows(clips):
    return [
        clip.row | {"audio": clip.audio.tolist(), "vision": clip.vision.tolist()} for clip in clips
    ]


def write_parquet(directory, clips):
    pq.write_table(pa.Table.from_pylist(make_list_rows(clips)), directory / "data")
    return directory / "data", {}


def write_json_lines(directory, clips):
    (directory / "data").write_text("\n".join(map(json.dumps, make_list_rows(clips))))
    return directory / "data", {}


def write_csv_with_lists(directory, clips):
    return write_csv(directory / "data", make_list_rows(clips)), {}


def write_tsv_with_row_files(directory, clips):
    rows = [clip.row for clip in clips]
    for index, (clip, row) in enumerate(zip(clips, rows, strict=True)):
        np.save(directory / f"{index}.npy", clip.audio)
        np.savez(directory / f"{index}.npz", clip.vision)
        row |= {"Audio": f"{index}.npy", "Vision": f".\\{index}.npz"}
    return write_csv(directory / "data", rows, delimiter="\t"), {}


def write_csv_with_feature_files(directory, clips):
    np.save(directory / "audio.npy", pad_sequences([clip.audio for clip in clips]))
    np.savez(
        directory / "v.npz",
        **{f"{clip.video}_{clip.number}": clip.vision for clip in reversed(clips)},
    )
    features = [(None, directory / "audio.npy"), ("vision", directory / "v.npz")]
    return write_label_table(directory, clips), {"features": features}


WRITERS = [
    *(
        write_mmsa,
        write_mmsa_aligned,
        write_mult,
        write_mult_unaligned,
        write_mult_vectors,
        write_mag_bert,
        write_misa,
        write_mmim,
        write_sdk,
    ),
    *(
        write_parquet,
        write_json_lines,
        write_csv_with_lists,
        write_tsv_with_row_files,
        write_csv_with_feature_files,
    ),
]
