"""Opens users' files, within a size limit, and names the file in every message."""

import contextlib
import gzip
import logging
import zlib
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path

from adn_jax.errors import InputError

BLOCK_BYTES = 2**24


def warn(path: Path, notes: Sequence[str]) -> None:
    """Logs all the notes about a file as one warning."""
    if notes:
        logging.getLogger("adn_jax").warning("warning: %s: %s", path, ". Also, ".join(notes))


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path}: over the limit of {limit / 2**20:,.0f} MiB, unpacked, for this kind of "
            "file; use a smaller one"
        )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BufferedIOBase]:
    """Opens the file for reading bytes, and unpacks it if it is gzipped."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the archive is truncated or damaged; fetch it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check `path`") from None


def read_text(path: Path, limit: int) -> str:
    """Returns the file's text with Unix line ends. It may be at most `limit` bytes, unpacked."""
    with opened(path) as file:
        check_size(path, path.stat().st_size, limit)
        data = file.read(limit + 1)
    check_size(path, len(data), limit)
    return _decoded(path, data)


def text_blocks(path: Path) -> Iterator[str]:
    """Yields the text of a file of any size, in blocks of whole lines."""
    with opened(path) as file:
        while data := file.read(BLOCK_BYTES):
            yield _decoded(path, data + file.readline(BLOCK_BYTES))


def _decoded(path: Path, data: bytes) -> str:
    from bs4.dammit import UnicodeDammit  # It loads slowly, and most runs read no text.

    if not data:  # Older versions of the library would give "b''".
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(
            f"{path}: not text in UTF-8, cp1252, or UTF-16 with its byte order mark; "
            "export it as UTF-8 CSV"
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\x1a")
