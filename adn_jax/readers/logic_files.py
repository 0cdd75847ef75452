"""The truth tables of logic benchmarks: Berkeley's `.pla` and the IWLS contests' `.truth`."""

import re
from pathlib import Path

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.files import opened, read_text, warn
from adn_jax.readers.truth_tables import MAX_BYTES, check_widths
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.graphs import MAX_INPUTS, all_inputs

Line = tuple[int, str]
MAX_ROWS = 2**16
_PLA_TYPES = ("f", "fd", "fr", "fdr")
_PLA_KEYWORDS = (".i", ".o", ".ilb", ".ob", ".type", ".model", ".p", ".e", ".end")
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


def read_truth(path: Path) -> BooleanFunction:
    """Reads a `.truth` file, which has one line of bits per output.

    The leftmost bit belongs to the row of all ones, and input 0 counts fastest.
    """
    notes: list[str] = []
    lines = _lines(path, r"[01\s]+", notes)
    check_widths(path, 1, len(lines))
    outputs = ["".join(text.split()) for _, text in lines]
    rows = len(outputs[0])
    for (number, _), bits in zip(lines, outputs, strict=True):
        if not re.fullmatch("[01]+", bits) or len(bits) != rows or rows.bit_count() > 1 or rows < 2:
            raise InputError(
                f"{path}, line {number}: has {len(bits)} characters, '{bits:.20}'; each output "
                "must be one line of 2, 4, 8, ... zeros and ones, and all equally long"
            )
    count = rows.bit_length() - 1
    if count > MAX_INPUTS:
        raise InputError(f"{path}: {count} inputs are over the limit of {MAX_INPUTS}")
    x = all_inputs(count)
    places = rows - 1 - x @ 2 ** np.arange(count)
    y = np.array([list(bits) for bits in outputs]).T[places] == "1"
    warn(path, notes)
    return BooleanFunction(str(path), x, y)


def is_pla(path: Path) -> bool:
    """Says whether the file has a PLA's line `.i`, whatever its name is."""
    with opened(path) as file:  # A large table must not be read whole to find this out.
        return bool(re.search(rb"(?im)^\W{0,3} *\.i[ \t]+\d", file.read(2**16).replace(b"\0", b"")))


def read_pla(path: Path) -> BooleanFunction:
    """Reads a `.pla` file. Rows on which no output is specified are left out of the table."""
    notes: list[str] = []
    keywords, lines = _pla_parts(path, _lines(path, r"\..*", notes), notes)
    inputs, outputs = (_pla_count(path, keywords, keyword) for keyword in (".i", ".o"))
    check_widths(path, inputs, outputs)
    if keywords.get(".p", [str(len(lines))]) != [str(len(lines))]:
        notes.append(f".p says {listed(keywords['.p'])} cubes, but there are {len(lines)}")
    cubes = _pla_cubes(path, lines, inputs, outputs)
    kind = _pla_type(path, keywords, cubes[:, :inputs], notes)
    x, marked = _pla_marks(path, cubes, inputs)
    if "r" in kind and (both := marked["1"] & marked["0"]).any():
        row = "".join(str(int(bit)) for bit in x[both.any(axis=1).argmax()])
        raise InputError(f"{path}: an output is both 0 and 1 for the inputs {row}; remove one")
    is_unlisted = ~marked["1"] & ~marked["0"] & ("r" in kind)
    is_free = is_unlisted | (marked["-"] & ("d" in kind))
    kept = ~is_free.all(axis=1)
    if not kept.any():
        raise InputError(f"{path}: no row has an output of 0 or 1; add some cubes")
    names = _pla_names(path, keywords, ".ilb", inputs), _pla_names(path, keywords, ".ob", outputs)
    warn(path, notes)
    function = BooleanFunction(str(path), x[kept], (marked["1"] & ~is_free)[kept], None, *names)
    if is_free[kept].any():
        return function._replace(dont_care=is_free[kept])
    return function


def _pla_type(
    path: Path, keywords: dict[str, list[str]], inputs: np.ndarray, notes: list[str]
) -> str:
    """Returns the PLA's type. With `r`, the cubes list the zeros, and other rows are unknown."""
    count = inputs.shape[1]
    is_sample = ".type" not in keywords and count > MAX_INPUTS and not (inputs == "-").any()
    if is_sample:
        notes.append(
            f"with {count} inputs and no .type, only the listed rows are read; .type fr says so"
        )
        return "fdr"
    kind = " ".join(keywords.get(".type", ["fd"])).lower()
    if kind not in _PLA_TYPES:
        raise InputError(f"{path}: .type {kind:.20} is not read; use {', '.join(_PLA_TYPES)}")
    if "r" not in kind and count > MAX_INPUTS:
        raise InputError(
            f"{path}: {count} inputs are over the limit of {MAX_INPUTS} for a whole table; "
            "if the file lists only some rows, give it .type fr"
        )
    return kind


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


def _pla_cubes(path: Path, lines: list[Line], inputs: int, outputs: int) -> np.ndarray:
    """Returns the characters of the cubes, as `[cube, input or output]`."""
    cubes = []
    for number, text in lines:
        cube = re.sub(_GAPS, "", text).lower().translate(_PLA_SYNONYMS)
        if not re.fullmatch(rf"[01-]{{{inputs}}}[01~-]{{{outputs}}}", cube):
            raise InputError(
                f"{path}, line {number}: '{text:.40}' is no cube; write {inputs} input(s) and "
                f"{outputs} output(s), each as 0, 1 or -"
            )
        cubes.append(list(cube))
    return np.array(cubes, "U1").reshape(-1, inputs + outputs)


def _pla_marks(
    path: Path, cubes: np.ndarray, inputs: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns the rows in counting order, and where in `[row, output]` a cube puts 1, 0 and -."""
    outputs = cubes.shape[1] - inputs
    if inputs <= MAX_INPUTS:
        marked = {mark: np.zeros((*[2] * inputs, outputs), bool) for mark in "10-"}
        for cube in cubes:
            rows = tuple(slice(None) if mark == "-" else int(mark) for mark in cube[:inputs])
            for mark, table in marked.items():
                table[rows] |= cube[inputs:] == mark
        return all_inputs(inputs), {mark: own.reshape(-1, outputs) for mark, own in marked.items()}
    listed_rows = _expanded(path, cubes, inputs)
    x, places = np.unique(listed_rows[:, :inputs] == "1", axis=0, return_inverse=True)
    marked = {mark: np.zeros((len(x), outputs), bool) for mark in "10-"}
    for mark, table in marked.items():
        np.logical_or.at(table, places.ravel(), listed_rows[:, inputs:] == mark)
    return x, marked


def _expanded(path: Path, cubes: np.ndarray, inputs: int) -> np.ndarray:
    """Replaces each cube that has a `-` among its inputs with the rows that it stands for."""
    if np.exp2((cubes[:, :inputs] == "-").sum(axis=1)).sum() > MAX_ROWS:
        raise InputError(f"{path}: the cubes list over the limit of {MAX_ROWS:,} rows; keep fewer")
    for column in range(inputs):
        if (is_open := cubes[:, column] == "-").any():
            ones = cubes[is_open]
            ones[:, column] = "1"
            cubes = np.concatenate([cubes, ones])
    return cubes
