"""Failures that are reported as a message rather than a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """An invalid file, option or environment. The message states the cause and the fix."""


class UnsupportedDataError(UserError):
    """The model does not support this dataset with this config."""


class DamagedFileError(UserError):
    """A stored file is truncated, or does not match its checksum."""


class ModelChangedError(UserError):
    """The model's source code has changed since the stored weights were trained."""


class RunError(Exception):
    """A run cannot finish with its config. Other runs are unaffected."""


class DivergedError(RunError):
    """Training produced a non-finite loss or prediction."""


@contextmanager
def prefix_errors(file: object) -> Iterator[None]:
    """Prefix the message of any UserError raised in the block with `file`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def make_unknown_name_error(category: str, name: str, known: Iterable[str]) -> UserError:
    """Return the error for a `name` that is not in `known`, suggesting the closest match."""
    choices = sorted(known)
    matches = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {category} {name!r}. {hint}")
