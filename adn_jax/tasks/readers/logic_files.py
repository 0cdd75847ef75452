"""The truth tables of logic benchmarks: Berkeley's `.pla` and the IWLS contests' `.truth`."""

import re
from pathlib import Path

import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.graphs import MAX_GATES, all_inputs
from adn_jax.tasks.readers.files import listed, read_text, warn
from adn_jax.tasks.readers.truth_tables import MAX_BYTES, check_inputs

Line = tuple[int, str]
_PLA_TYPES = ("f", "fd", "fr", "fdr")
_PLA_KEYWORDS = (".i", ".o", ".ilb", ".ob", ".type", ".p", ".e", ".end")
_PLA_SYNONYMS = str.maketrans({"2": "-", "x": "-", "3": "~", "4": "1"})
_GAPS = r"[\s|,;]+"


def _lines(path: Path, first: str, notes: list[str]) -> list[Line]:
    """Returns the numbered lines from the first that matches `first`, without comments."""
    texts = [line.partition("#")[0].strip() for line in read_text(path, MAX_BYTES).split("\n")]
    lines = [(number, text) for number, text in enumerate(texts, 1) if text]
    start = next((i for i, (_, text) in enumerate(lines) if re.fullmatch(first, text)), 0)
    if start:
        notes.append(f"skipped a title on line {listed([number for number, _ in lines[:start]])}")
    return lines[start:]


def _check_outputs(path: Path, count: int) -> None:
    if not 1 <= count <= MAX_GATES:
        raise InputError(f"{path}: a table has from 1 to {MAX_GATES} outputs, not {count}")


def read_truth(path: Path) -> BooleanFunction:
    """Reads a `.truth` file, which has one line of bits per output.

    The leftmost bit belongs to the row of all ones, and input 0 counts fastest.
    """
    notes: list[str] = []
    lines = _lines(path, r"[01\s]+", notes)
    _check_outputs(path, len(lines))
    outputs = ["".join(text.split()) for _, text in lines]
    rows = len(outputs[0])
    for (number, _), bits in zip(lines, outputs, strict=True):
        if not re.fullmatch("[01]+", bits) or len(bits) != rows or rows.bit_count() > 1 or rows < 2:
            raise InputError(
                f"{path}, line {number}: has {len(bits)} characters, '{bits:.20}'; each output "
                "must be one line of 2, 4, 8, ... zeros and ones, and all equally long"
            )
    count = rows.bit_length() - 1
    check_inputs(path, count)
    x = all_inputs(count)
    places = rows - 1 - x @ 2 ** np.arange(count)
    y = np.array([list(bits) for bits in outputs]).T[places] == "1"
    warn(path, notes)
    return BooleanFunction(str(path), x, y)


def read_pla(path: Path) -> BooleanFunction:
    """Reads a `.pla` file. Rows on which no output is specified are left out of the table."""
    notes: list[str] = []
    keywords, cubes = _pla_parts(path, _lines(path, r"\..*", notes), notes)
    inputs, outputs = (_pla_count(path, keywords, keyword) for keyword in (".i", ".o"))
    check_inputs(path, inputs)
    _check_outputs(path, outputs)
    kind = " ".join(keywords.get(".type", ["fd"])).lower()
    if kind not in _PLA_TYPES:
        raise InputError(f"{path}: .type {kind:.20} is not read; use {', '.join(_PLA_TYPES)}")
    if keywords.get(".p", [str(len(cubes))]) != [str(len(cubes))]:
        notes.append(f".p says {listed(keywords['.p'])} cubes, but there are {len(cubes)}")
    x = all_inputs(inputs)
    marked = _pla_marks(path, cubes, inputs, outputs)
    is_true = marked["1"]
    if "r" in kind:
        if (both := is_true & marked["0"]).any():
            row = "".join(str(int(bit)) for bit in x[both.any(axis=1).argmax()])
            raise InputError(f"{path}: an output is both 0 and 1 for the inputs {row}; remove one")
        is_free = ~is_true & ~marked["0"]
    else:
        is_free = ~is_true & marked["-"] & ("d" in kind)
    kept = ~is_free.all(axis=1)
    if not kept.any():
        raise InputError(f"{path}: no row has an output of 0 or 1; add some cubes")
    if free := int(is_free[kept].sum()):
        notes.append(f"{free} don't-care output(s), in rows that have others, are taken as 0")
    names = _pla_names(path, keywords, ".ilb", inputs), _pla_names(path, keywords, ".ob", outputs)
    warn(path, notes)
    return BooleanFunction(str(path), x[kept], is_true[kept], None, *names)


def _pla_parts(
    path: Path, lines: list[Line], notes: list[str]
) -> tuple[dict[str, list[str]], list[Line]]:
    """Returns the words after each keyword, and the lines that hold cubes."""
    keywords: dict[str, list[str]] = {}
    cubes = []
    for number, text in lines:
        keyword, *words = re.split(_GAPS, text.rstrip("|,;"))
        keyword = keyword.lower()
        if ".e" in keywords or ".end" in keywords:
            notes.append(f"line {number} and all after it follow the end mark, and are not read")
            break
        if not keyword.startswith("."):
            cubes.append((number, text))
        elif keyword not in _PLA_KEYWORDS or keyword in keywords:
            problem = "is given twice" if keyword in keywords else "is not read"
            raise InputError(
                f"{path}, line {number}: {keyword:.20} {problem}; "
                f"use each of {', '.join(_PLA_KEYWORDS)} at most once"
            )
        else:
            keywords[keyword] = words
    return keywords, cubes


def _pla_count(path: Path, keywords: dict[str, list[str]], keyword: str) -> int:
    count = " ".join(keywords.get(keyword, ()))
    if not re.fullmatch(r"[1-9]\d{0,8}", count):
        what = "inputs" if keyword == ".i" else "outputs"
        raise InputError(f"{path}: the number of {what} is missing; add a line such as {keyword} 3")
    return int(count)


def _pla_names(
    path: Path, keywords: dict[str, list[str]], keyword: str, count: int
) -> tuple[str, ...] | None:
    if keyword not in keywords:
        return None
    if len(names := keywords[keyword]) != count:
        raise InputError(f"{path}: {keyword} has {len(names)} names; give it {count}")
    return tuple(names)


def _pla_marks(path: Path, cubes: list[Line], inputs: int, outputs: int) -> dict[str, np.ndarray]:
    """Returns, for each of 1, 0 and -, whether some cube puts it at each `[row, output]`."""
    marked = {mark: np.zeros((*[2] * inputs, outputs), bool) for mark in "10-"}
    for number, text in cubes:
        cube = re.sub(_GAPS, "", text).lower().translate(_PLA_SYNONYMS)
        if not re.fullmatch(rf"[01-]{{{inputs}}}[01~-]{{{outputs}}}", cube):
            raise InputError(
                f"{path}, line {number}: '{text:.40}' is no cube; write {inputs} input(s) and "
                f"{outputs} output(s), each as 0, 1 or -"
            )
        rows = tuple(slice(None) if mark == "-" else int(mark) for mark in cube[:inputs])
        for mark, table in marked.items():
            table[rows] |= np.array([own == mark for own in cube[inputs:]])
    return {mark: table.reshape(-1, outputs) for mark, table in marked.items()}
