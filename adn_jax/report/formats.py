"""Formats a table as plain text, Markdown or LaTeX. Users' text stays text in each."""

import re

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
    "±": r"$\pm$",
    "²": "$^2$",
    "×": r"$\times$",
    "κ": r"$\kappa$",
    "λ": r"$\lambda$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
}


def _on_one_line(cell: object) -> str:
    return " ".join(str(cell).split())


def as_text(table: Table) -> str:
    """Formats a table as columns that are aligned with spaces.

    Args:
        table: The header and then the rows, as lists of strings.

    >>> print(as_text([["model", "runs"], ["u_u", "3"]]))
    model  runs
    u_u    3
    """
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

    def line(row: list[str]) -> str:
        cells = (re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", _on_one_line(cell)) for cell in row)
        return f"| {' | '.join(cells)} |"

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

    def line(row: list[str]) -> str:
        cells = (_on_one_line(cell).translate(str.maketrans(_LATEX)) for cell in row)
        return " & ".join(cells) + r" \\"

    header, *rows = table
    start = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    body = [r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"]
    return "\n".join([start, *body, r"\end{tabular}"])
