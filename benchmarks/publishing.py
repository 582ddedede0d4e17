"""Writes measurements into the manual, and keeps the figures behind them."""

import json
import re
from datetime import date
from typing import Any

from benchmarks.harness import ROOT, Table
from perilune_core import machine

RESULTS = ROOT / "benchmarks" / "results"


def publish(row: str, table: Table) -> None:
    (RESULTS / f"{row}.json").write_text(json.dumps(table.raw) + "\n")
    method = f"{table.outcome} `make bench ROWS={row}`, on {hardware()}, {date.today()}."
    paste(row, table.rows, method.strip())


def hardware() -> str:
    bfloat16 = "with" if machine.has_bfloat16() else "no"
    return f"{machine.cores()} cores of {machine.processor()}, {bfloat16} bfloat16"


def paste(marker: str, rows: list[list[Any]], note: str = "") -> None:
    """Replace what stands between the marker and its end, in whichever page has them."""
    head, *body = rows
    lines = [f"| {' | '.join(map(str, line))} |" for line in [head, ["---"] * len(head), *body]]
    text = "\n".join([*lines, "", note]).strip()
    print(text, flush=True)
    between = re.compile(f"(<!-- {marker} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(
            between.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text())
        )
