"""Formats a table as plain text, Markdown or LaTeX. Users' text stays text in each."""

import re
import unicodedata

Table = list[list[str]]  # The first row is the header.
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's \\, these two would be read as its options.
    "*": "{*}",
}
# pdfLaTeX reads accented letters, but these only as mathematics.
_SYMBOLS = {
    "±": r"\pm", "×": r"\times", "·": r"\cdot", "−": "-", "≤": r"\leq", "≥": r"\geq",
    "≠": r"\neq", "≈": r"\approx", "∼": r"\sim", "∝": r"\propto", "∈": r"\in", "∞": r"\infty",
    "→": r"\to", "←": r"\gets", "↑": r"\uparrow", "↓": r"\downarrow", "√": r"\surd",
    "∑": r"\sum", "∂": r"\partial", "∇": r"\nabla", "ℓ": r"\ell", "ς": r"\varsigma",
}  # fmt: skip
# LaTeX has no command for a Greek letter that looks like a Latin one.
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))


class Best(str):
    """The best cell of its column, which LaTeX and Markdown set in bold."""


def on_one_line(text: object) -> str:
    """Replaces line breaks, other control characters and runs of spaces with one space."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", str(text)).strip()


def _in_latex(character: str) -> str:
    plain = unicodedata.normalize("NFKC", character)
    if character in _SYMBOLS:
        return f"${_SYMBOLS[character]}$"
    if script := re.match("<su(per|b)>", unicodedata.decomposition(character)):
        return rf"\textsu{script[1]}script{{{''.join(map(_in_latex, plain))}}}"
    if plain in _LIKE_LATIN:
        return _LIKE_LATIN[plain]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(plain[0], "")):
        name = greek[2].lower().replace("lamda", "lambda")
        return f"$\\{name if greek[1] == 'SMALL' else name.title()}$"
    return _LATEX.get(character, character)


def as_text(table: Table) -> str:
    """Formats a table as columns that are aligned with spaces.

    Args:
        table: The header and then the rows, as lists of strings.

    >>> print(as_text([["model", "runs"], ["u_u", "3"]]))
    model  runs
    u_u    3
    """
    table = [list(map(on_one_line, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    return "\n".join(lines)


def as_markdown(table: Table) -> str:
    r"""Formats a table as a Markdown pipe table.

    Args:
        table: The header and then the rows, as lists of strings.

    >>> print(as_markdown([["model", "runs"], ["u_u", "3"]]))
    | model | runs |
    | --- | --- |
    | u\_u | 3 |
    """

    def text(cell: str) -> str:
        escaped = re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", on_one_line(cell))
        return f"**{escaped}**" if isinstance(cell, Best) else escaped

    def line(row: list[str]) -> str:
        return f"| {' | '.join(map(text, row))} |"

    header, *rows = table
    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def as_latex(table: Table) -> str:
    r"""Formats a table as a LaTeX `tabular`, which needs the package booktabs.

    Args:
        table: The header and then the rows, as lists of strings.

    >>> print(as_latex([["model", "AA"], ["u_u", "0.9 ± 0.1"]]))
    \begin{tabular}{lr}
    \toprule
    model & AA \\
    \midrule
    u\_u & 0.9 $\pm$ 0.1 \\
    \bottomrule
    \end{tabular}
    """

    def text(cell: str) -> str:
        escaped = "".join(map(_in_latex, unicodedata.normalize("NFC", on_one_line(cell))))
        return rf"\textbf{{{escaped}}}" if isinstance(cell, Best) else escaped

    def line(row: list[str]) -> str:
        return " & ".join(map(text, row)) + r" \\"

    header, *rows = table
    start = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    body = [r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"]
    return "\n".join([start, *body, r"\end{tabular}"])
