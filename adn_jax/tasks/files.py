"""Reading users' files: size limits, encodings and errors that name the file."""

import codecs
from pathlib import Path

from adn_jax.errors import InputError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path}: {size / 2**20:,.1f} MiB is over the limit of {limit / 2**20:,.0f} MiB "
            "for this kind of file; use a smaller one"
        )


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        check_size(path, path.stat().st_size, limit)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check task.files") from None


def read_text(path: Path, limit: int) -> str:
    """The file's text, in whichever encoding a spreadsheet or editor saved it."""
    data = read_bytes(path, limit)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and data[:200].count(0) > len(data[:200]) // 3:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file; export it as CSV")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
