"""Random tables, saved in random dialects, read back as they were written."""

import csv
import gzip
import io
import random

import numpy as np
import pytest

from tests.data_files import dataset_of

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
LABELS = [[0, 1, 2], [-1, 1], ["cat", "Na", "None"], ["café", "thé vert", "a,b"], ["é", "ß", "k€"]]
NAMES = ["größe", "width (cm)", "0", "1", "x_2", "°C"]


def random_cell(rng, kind):
    if kind == "bit":
        return str(rng.randrange(2))
    if kind == "count":
        return str(rng.randrange(-5000, 5000))
    return format(rng.gauss(0, 30), kind)


def random_table(rng):
    """The file's bytes, the label column, its features and labels, and the lines to be named."""
    delimiter = rng.choice(",;\t| ")
    mark = "." if delimiter == "," else rng.choice(".,")
    kinds = rng.choices(["bit", "count", ".1f", ".2f", ".6f", ".4e"], k=rng.randint(1, 6))
    cells = [[random_cell(rng, kind) for kind in kinds] for _ in range(rng.randint(2, 150))]
    labels = rng.choices(rng.choice(LABELS), k=len(cells))
    position, label = rng.randint(0, len(kinds)), rng.choice(["label", "Class", None])
    margin, tail = [""] * rng.randrange(2), [""] * rng.choice([0, 0, 1, 3])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    if delimiter == " ":
        margin = tail = []
        mark = mark if label else "."  # With no header, `a 1,5` could be split at the comma.

    def line(row, own_label):
        text = io.StringIO()
        row = [*margin, *row[:position], own_label, *row[position:], *tail]
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerow(row)
        return text.getvalue().rstrip("\r\n")

    header = line(rng.sample(NAMES, len(kinds)), label) if label else ""
    # The title has more words than a row has cells, or it would pass for a header.
    lines = ["What we saw in the lab on a day in May"] * rng.randrange(2)
    named = list(range(1, len(lines) + 1))
    lines += [header] * bool(header)
    for row, own_label in zip(cells, labels, strict=True):
        lines.append(line([cell.replace(".", mark) for cell in row], own_label))
        if rng.random() < 0.03:
            lines.append(rng.choice(["", delimiter * 9, "  ", "# checked, twice", header]))
            named += [len(lines)] * bool(lines[-1].strip(" " + delimiter))
    end = rng.choice(["\n", "\r\n", "\r"])
    data = (end.join(lines) + end * rng.randrange(3)).encode(rng.choice(ENCODINGS))
    data = gzip.compress(data) if rng.random() < 0.1 else data
    x = np.array(cells, float)
    return data, label or str(len(margin) + position), x, labels, named


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_row_is_read_or_named(tmp_path, caplog, seed):
    rng, path = random.Random(seed), tmp_path / "table.csv"
    for _ in range(100):
        data, label, x, y, named = random_table(rng)
        path.write_bytes(data)
        caplog.clear()
        rows = dataset_of(path, label).parts["train"]
        np.testing.assert_allclose(rows.x, x, rtol=1e-14, strict=True)
        assert rows.y.ravel().tolist() == y
        said = [message.partition("on line ")[2] for message in caplog.messages]
        assert said == [", ".join(map(str, named))] * bool(named)
