"""Run the official SDK and dsh_trio in turn, and print medians, spread and ratios.

Usage: python -m benchmarks [--rounds N] [WORD ...]   (only the rows that hold a WORD)
"""

import argparse
import statistics
import sys
import tempfile
from functools import cache

from tools import model_server

from .gateway import gateway_process
from .rows import TABLES
from .sampling import sample


def summary(figures, unit):
    def show(figure):
        return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"

    spread = f" ({show(min(figures))} to {show(max(figures))})" if len(figures) > 1 else ""
    return f"{show(statistics.median(figures))} {unit}{spread}"


def measure(rows, rounds, take):
    """Each row's figures by column. Rounds are outermost, so that drift touches all alike."""
    figures = {row: [[] for _ in row.works] for row in rows}
    for round in range(rounds or max(row.rounds for row in rows)):
        for row in rows[:: -1 if round % 2 else 1]:
            if round < (rounds or row.rounds):
                for column, work in zip(figures[row], row.works, strict=True):
                    figure = take(work, round)
                    column.append(figure[row.figure] if row.figure else figure)
    return figures


def print_table(columns, figures):
    has_ratio = len(columns) == 2
    lines = [["Work", *columns, *["Ratio"] * has_ratio]]
    for row, by_column in figures.items():
        lines.append([row.title, *(summary(column, row.unit) for column in by_column)])
        if has_ratio:
            first, second = map(statistics.median, by_column)
            lines[-1].append(
                f"{second / first if row.unit.endswith('/s') else first / second:,.2f}x"
            )
    head, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    print(head, "|---" * len(lines[0]) + "|", *body, "", sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, help="in place of each row's own number")
    args = parser.parse_args()
    has_llama = model_server.find_server() and model_server.WEIGHTS.exists()
    if not has_llama:
        print("The llama.cpp rows need: python -m tools.model_server build", file=sys.stderr)

    def is_wanted(row):
        is_named = not args.words or any(word in row.title for word in args.words)
        return is_named and (has_llama or "llama.cpp" not in row.title)

    with gateway_process() as url, tempfile.TemporaryDirectory() as shared:
        # Rows that have a work in common share its samples.
        take = cache(lambda work, round: sample(work, url, shared))
        for table in TABLES:
            if rows := list(filter(is_wanted, table.rows)):
                print_table(table.columns, measure(rows, args.rounds, take))


main()
