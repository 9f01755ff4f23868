"""Transcripts of clips that have none, for an import."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import batched

from rual_core.data.features.cache import get_cache_path, load_or_compute
from rual_core.data.media import decode_audio
from rual_core.devices import get_default_device, get_native_precision
from rual_core.encoders.pretrained import pin_revision
from rual_core.encoders.speech import Transcriber, pack_texts, unpack_texts
from rual_core.hashing import compute_checksum
from rual_core.packed import Packed

BATCH_SIZE = 16


def transcribe_clips(clips: Iterable[bytes], model: str) -> Iterator[str]:
    """Yield each clip's transcript. Batches are cached, so an interrupted import resumes."""
    name, revision = pin_revision(model, "main")
    device = get_default_device()
    precision = get_native_precision(device)
    load_transcriber = cache(lambda: Transcriber(name, revision, precision, device))

    def compute_batches(batch: tuple[bytes, ...]) -> list[Packed]:
        waveforms = [decode_audio(clip) for clip in batch]
        return [pack_texts(load_transcriber().transcribe_waveforms(waveforms))]

    for batch in batched(clips, BATCH_SIZE):
        path = get_cache_path("transcripts", revision, precision, compute_checksum(batch))
        sequences = load_or_compute(path, partial(compute_batches, batch))
        yield from unpack_texts(sequences[row] for row in range(len(sequences)))
