"""A table as LaTeX that every engine compiles, pdfLaTeX included."""

import re
import unicodedata

import pandas as pd
from anyascii import anyascii

_ESCAPES = str.maketrans({character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
    "[": "{[}", "]": "{]}", "*": "{*}",  # at a row's start they would be options of the last \\
})  # fmt: skip
_GREEK_COMMANDS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATH_SYMBOLS = {"\N{MINUS SIGN}": "$-$", "\N{INFINITY}": r"$\infty$"} | {
    letter: f"$\\{command}$"
    for letter, command in zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_COMMANDS.split(), strict=True
    )
}
_ACCENTED_LETTER = re.compile("[À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")  # those that LaTeX's default fonts have


def format_latex(cells: pd.DataFrame, caption: str, label_count: int) -> str:
    """A booktabs table of literal text, whose first `label_count` columns are left-aligned."""
    header, *rows = (
        " & ".join(map(_escape_latex, row)) + r" \\" for row in [cells.columns, *cells.to_numpy()]
    )
    alignments = ("l" * label_count).ljust(len(cells.columns), "r")
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx, a wide table is scaled to the line.",
        r"\begin{table}\centering\small",
        rf"\caption{{{_escape_latex(caption)}}}",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    printable = re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", text))
    escaped = "".join(map(_escape_character, printable))
    return re.sub("-(?=-)", "-{}", escaped)  # else `--` is a dash


def _escape_character(character: str) -> str:
    """pdfLaTeX has no font for most scripts, so their characters are transliterated."""
    if _ACCENTED_LETTER.match(character):
        return character
    return _MATH_SYMBOLS.get(character) or anyascii(character).translate(_ESCAPES)
