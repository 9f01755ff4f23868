"""Alignment of a video's frames and segments to its words, and timeline validation."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rual_core.data.importers.segments import Segment

MIN_OVERLAP_SECONDS = 1e-4
MIN_PAUSE_SECONDS = 0.05
WORD_SHIFTS = np.array([0, -1, 1, -2, 2])


@dataclass(frozen=True)
class TimedWords:
    """A video's words in time order, excluding pause tokens."""

    words: list[str]
    times: np.ndarray
    """(words, 2) start and end times in seconds."""

    def find_slice(self, segment: Segment) -> slice:
        """Return the slice of the words whose midpoint lies in `segment`."""
        bounds = np.searchsorted(self.times.mean(1), np.array([segment.start, segment.end]))
        return slice(*bounds.tolist())


def average_frames_by_word(
    word_times: np.ndarray, frames: np.ndarray, frame_times: np.ndarray
) -> np.ndarray:
    """Return the (words, width) mean of the finite frames overlapping each word, or zero."""
    order = np.argsort(frame_times[:, 0], kind="stable")
    frames, (starts, ends) = frames[order], frame_times[order].T
    start_indices = np.searchsorted(
        np.maximum.accumulate(ends), word_times[:, 0] + MIN_OVERLAP_SECONDS
    )
    stop_indices = np.searchsorted(starts, word_times[:, 1] - MIN_OVERLAP_SECONDS)
    # Sum each word separately: one COVAREP outlier would destroy a cumulative sum's precision.
    padded = np.concatenate([frames, np.zeros_like(frames[:1], shape=(1, frames.shape[1]))])
    sums = np.add.reduceat(
        padded, np.column_stack([start_indices, stop_indices]).ravel(), dtype=float
    )[::2]
    counts = (stop_indices - start_indices)[:, None]
    return np.where(counts > 0, sums / counts.clip(1), 0)


def find_timeline_mismatch(
    videos: Iterable[tuple[TimedWords, Sequence[Segment]]], transcripts: Mapping[str, str]
) -> str | None:
    """Return the reason that the segments do not match the word timeline, or None.

    `transcripts`, keyed by video, decide if available. Otherwise the segment boundaries decide: on
    a matching timeline they fall between words, and in pauses more often than shifted boundaries.
    """
    is_empty, matches_transcript, splits_word, in_pause = [], [], [], []
    for timed_words, segments in videos:
        starts, ends = timed_words.times.T
        after_pause = np.r_[False, starts[1:] - ends[:-1] > MIN_PAUSE_SECONDS, False]
        for segment in segments:
            word_slice = timed_words.find_slice(segment)
            is_empty.append(word_slice.start >= word_slice.stop)
            if segment.video in transcripts:
                matches_transcript.append(
                    f"|{strip_non_letters(''.join(timed_words.words[word_slice]))}|"
                    in transcripts[segment.video]
                )
            for time, index in (segment.start, word_slice.start), (segment.end, word_slice.stop):
                splits_word.append(
                    (np.minimum(time - starts, ends - time) > (ends - starts) / 4).any()
                )
                if 2 < index < len(starts) - 2:
                    in_pause.append(after_pause[index + WORD_SHIFTS])
    if matches_transcript:
        reason = (
            f"only {sum(matches_transcript)} of {len(matches_transcript)} match their transcript "
            "in the label table"
        )
        return reason if np.mean(matches_transcript) < 0.5 else None
    if np.mean(is_empty) > 0.1:
        return f"{sum(is_empty)} of {len(is_empty)} contain no word"
    if np.mean(splits_word) > 0.2:
        return f"{np.mean(splits_word):.0%} of their boundaries fall in the middle of a word"
    unshifted_count, *shifted_counts = np.reshape(in_pause, (-1, len(WORD_SHIFTS))).sum(0)
    if (
        max(shifted_counts) - unshifted_count > 4 * (max(shifted_counts) + unshifted_count) ** 0.5
    ):  # four standard errors
        return (
            f"{unshifted_count / len(in_pause):.0%} of their boundaries fall in a pause, but "
            f"{max(shifted_counts) / len(in_pause):.0%} would if they were moved by a word or two"
        )
    return None


def strip_non_letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
