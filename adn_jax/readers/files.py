"""Opens users' files, within a size limit, and names the file in every message."""

import contextlib
import gzip
import io
import logging
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TextIO

from adn_jax.errors import InputError

_SAMPLE_BYTES = 2**20


def in_one_warning(name: object, notes: Sequence[str]) -> str | None:
    return f"{name}: {'. Also, '.join(notes)}" if notes else None


def warn(name: object, notes: Sequence[str]) -> None:
    """Logs all the notes about a file as one warning."""
    if message := in_one_warning(name, notes):
        logging.getLogger("adn_jax").warning("warning: %s", message)


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path}: over the limit of {limit / 2**20:,.0f} MiB, unpacked, for this kind of "
            "file; use a smaller one"
        )


def check_archive(path: Path, limit: int) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(entry.file_size for entry in archive.infolist()), limit)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Opens the file for reading bytes, and unpacks it if it is gzipped."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # pyright: ignore[reportReturnType]
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the archive is truncated or damaged; fetch it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check `path`") from None


def _telling_sample(path: Path, file: IO[bytes], limit: int) -> bytes:
    """Returns the first bytes that are not plain ASCII, and refuses a file over the limit."""
    check_size(path, path.stat().st_size, limit)
    sample = b""
    while block := file.read(_SAMPLE_BYTES):
        check_size(path, file.tell(), limit)
        if not sample and not block.isascii():
            # It must not end within a character.
            sample = block.rstrip(bytes(range(128, 256))) if file.read(1) else block
            sample += b" " * (len(sample) % 2)
    file.seek(0)
    return sample


@contextlib.contextmanager
def opened_text(path: Path, limit: int) -> Iterator[TextIO]:
    """Opens a file of at most `limit` bytes, unpacked, as text with Unix line ends."""
    from bs4.dammit import UnicodeDammit  # It loads slowly, and most runs read no text.

    no_text = InputError(
        f"{path}: not text in UTF-8, cp1252, or UTF-16 with its byte order mark; "
        "export it as UTF-8 CSV"
    )
    with opened(path) as file:
        sample = _telling_sample(path, file, limit) or b" "
        encoding = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"]).original_encoding
        text = io.TextIOWrapper(file, encoding or "utf-8")
        try:
            if "\0" in text.read(_SAMPLE_BYTES):
                raise no_text
            text.seek(0)
            yield text
        except UnicodeDecodeError:
            raise no_text from None


def read_text(path: Path, limit: int) -> str:
    with opened_text(path, limit) as text:
        return text.read().removeprefix("\ufeff").rstrip("\x1a")
