"""Figures as Markdown."""

import math
from collections.abc import Mapping


def number(value: float) -> str:
    if math.isnan(value):
        return "fails"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def table(title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(number(row[it]) for it in columns)} |", flush=True)
