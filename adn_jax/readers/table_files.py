"""Opens a table in the format that its file's ending names."""

import contextlib
import io
import zipfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.delimited import text_table
from adn_jax.readers.files import check_archive, check_size, opened_text
from adn_jax.readers.npz import read_npy
from adn_jax.readers.tables import Table, checked_names, numbered, table_of_frame

if TYPE_CHECKING:
    import pandas as pd

_MOST_WORKBOOK_BYTES = 256 * 2**20  # Unpacked. A workbook is read whole, also to predict.
_UNREAD = {
    (".pkl", ".pickle", ".p"): "a pickle, which could run code and is never opened",
    (".xls", ".ods", ".numbers"): "a spreadsheet of another kind than .xlsx",
    (".zip", ".7z", ".tar", ".tgz"): "an archive",
}


def _parquet(path: Path, wanted: Collection[str], limit: int) -> Table:
    from pyarrow import parquet  # pyright: ignore[reportMissingImports]

    file = parquet.ParquetFile(path)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_size(path, sum(group.total_byte_size for group in groups), limit)
    # pandas stores an index as a further column, which it hides again.
    names = [str(name).strip() for name in file.schema_arrow.empty_table().to_pandas().columns]

    def blocks(as_text: Collection[int], rows: int) -> Iterator["pd.DataFrame"]:
        start = 0
        for batch in file.iter_batches(rows):
            yield numbered(batch.to_pandas(integer_object_nulls=True), start)
            start += len(batch)

    return Table(str(path), checked_names(str(path), names), True, blocks, [])


def _arff(path: Path, wanted: Collection[str], limit: int) -> Table:
    import pandas as pd
    from scipy.io import arff

    with opened_text(path, min(limit, _MOST_WORKBOOK_BYTES)) as text:
        frame = pd.DataFrame(arff.loadarff(text)[0])
    for name in frame.select_dtypes(object):
        frame[name] = frame[name].str.decode("utf-8").astype("category")
    return table_of_frame(str(path), frame)


def _workbook(path: Path, wanted: Collection[str], limit: int) -> Table:
    """Reads the first sheet by way of text, since it may have titles and remarks as a CSV does."""
    import openpyxl  # noqa: F401  # pyright: ignore[reportMissingModuleSource]
    import pandas as pd

    check_archive(path, min(limit, _MOST_WORKBOOK_BYTES))
    with pd.ExcelFile(path, engine="openpyxl") as book:
        first, *others = book.sheet_names
        cells = pd.read_excel(book, first, header=None, dtype=object, keep_default_na=False)
    table = text_table(
        str(path), io.StringIO(cells.to_csv(sep="\t", header=False, index=False)), wanted
    )
    if others:
        table.notes.append(f"only the sheet {first} is read, and not {listed(others)}")
    return table


def _array(path: Path, wanted: Collection[str], limit: int) -> Table:
    import pandas as pd

    array = read_npy(path, limit)
    if array.ndim > 2:
        raise InputError(f"{path} has shape {array.shape}, so it is no table; list x.npy,y.npy")
    return table_of_frame(str(path), pd.DataFrame(np.asarray(array)), bool(array.dtype.names))


_FORMATS: dict[str, Callable[[Path, Collection[str], int], Table]] = {
    ".parquet": _parquet,
    ".pq": _parquet,
    ".arff": _arff,
    ".xlsx": _workbook,
    ".npy": _array,
}


@contextlib.contextmanager
def opened_table(path: Path, wanted: Collection[str], limit: int) -> Iterator[Table]:
    """Opens a table of at most `limit` bytes. Lower-case `wanted` names help find its header."""
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    for endings, kind in _UNREAD.items():
        if ending in endings:
            raise InputError(f"{path} is {kind}; save its table as CSV, Parquet or .xlsx")
    if ending not in _FORMATS:
        with opened_text(path, limit) as text:
            yield text_table(str(path), text, wanted)
        return
    try:
        table = _FORMATS[ending](path, wanted, limit)
    except InputError:
        raise
    except ImportError as error:
        package = (error.name or "").partition(".")[0]
        raise InputError(f"{path}: reading {ending} needs: pip install {package}") from None
    except (
        OSError,
        ValueError,
        KeyError,
        NotImplementedError,
        StopIteration,
        zipfile.BadZipFile,
    ) as error:
        reason = getattr(error, "strerror", None) or f"{error!s:.120}"
        raise InputError(f"{path} cannot be read as {ending} ({reason}); save it as CSV") from None
    yield table
