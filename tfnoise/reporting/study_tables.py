"""Results as papers print them: a column for each noise, and a row for each other condition."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfnoise.reporting.conditions import NOISE_SETTINGS, name_among, words
from tfnoise.reporting.measurements import BySeed, Condition, Summary, summarise

_SPECIAL = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_SPECIAL |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_SPECIAL |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


class Cell(NamedTuple):
    summary: Summary
    is_best: bool  # of its column


class Pivot(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, list[Cell | None]]]
    is_share: bool

    def figures(self, cell: Cell) -> list[str]:
        """The mean, and with several seeds their deviation."""
        values = (value for value in (cell.summary.mean, cell.summary.deviation) if value is not None)
        return [f"{100 * value:.2f}" if self.is_share else f"{value:.3f}" for value in values]


def pivot(values: Mapping[Condition, BySeed], is_share: bool, marks_highest: bool) -> Pivot:
    def part(condition: Condition, is_noise: bool) -> Condition:
        return tuple(one for one in condition if (one[0] in NOISE_SETTINGS) == is_noise)

    found = {(part(one, False), part(one, True)): summarise(seeds) for one, seeds in values.items()}
    rows, columns = (list(dict.fromkeys(side)) for side in zip(*found, strict=True))
    highest = {column: max(one.mean for key, one in found.items() if key[1] == column) for column in columns}

    def cell(row: Condition, column: Condition) -> Cell | None:
        one = found.get((row, column))
        return Cell(one, marks_highest and len(rows) > 1 and one.mean == highest[column]) if one else None

    return Pivot(
        [" ".join(words(*one) for one in column if one[1]) for column in columns],
        [(name_among(row, rows), [cell(row, column) for column in columns]) for row in rows],
        is_share,
    )


def latex(tables: Iterable[tuple[str, Pivot, str]]) -> str:
    """From captions, their tables and any notes."""
    lines = [r"% Needs \usepackage{booktabs}."]
    for caption, table, note in tables:
        text = f"{_escaped(caption)}{_legend(table)} {_escaped(note)}".rstrip()
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{text}}}"]
        lines += [rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}", r"\toprule"]
        lines += [_line(["", *map(_escaped, table.columns)]), r"\midrule"]
        lines += [_line([_escaped(name), *(_cell(table, one) for one in cells)]) for name, cells in table.rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _legend(table: Pivot) -> str:
    cells = [cell for _, row in table.rows for cell in row if cell]
    least, most = (end(cell.summary.seeds for cell in cells) for end in (min, max))
    seeds = f"{least} to {most}" if least < most else most
    legend = "one seed." if most == 1 else rf"mean $\pm$ standard deviation over {seeds} seeds."
    bold = " The highest of each column is bold, whether or not its lead is significant."
    return f"{', in percent' * table.is_share}: {legend}{bold * any(cell.is_best for cell in cells)}"


def _cell(table: Pivot, cell: Cell | None) -> str:
    if not cell:
        return "--"
    text = r" $\pm$ ".join(table.figures(cell))
    return rf"\textbf{{{text}}}" if cell.is_best else text


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    return "".join(_SPECIAL.get(sign, sign) for sign in re.sub(r"\s+", " ", text))
