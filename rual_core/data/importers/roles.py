"""Recognized table column names for each role, in order of precedence."""

ROLES = {
    "text": (
        "text",
        "raw_text",
        "transcript",
        "sentence",
        "utterance",
        "tweet",
        "review",
        "caption",
        "content",
    ),
    "label": ("label", "labels", "sentiment", "score", "class", "target", "rating", "polarity"),
    "split": ("split", "mode", "partition", "subset", "set"),
    "id": ("id", "sample_id", "segment_id", "utterance_id"),
    "video": ("video_id", "video"),
    "clip": ("clip_id", "clip"),
    "group": ("group", "group_id"),
    "speaker": ("speaker", "speaker_id"),
    "image": ("image", "image_path", "img", "img_path", "image_file", "photo", "picture"),
    "media": (),  # recognized by its cells, since such a column may also name a platform
    "start": ("start", "start_time"),
    "end": ("end", "end_time"),
}
