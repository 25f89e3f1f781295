"""Summarises the numeric columns of a CSV file in a throw-away session, and draws them.

    berth template build data
    python analyse_csv.py FILE CHART.png

The session has no network and no way to root, and is deleted afterwards, so the cells could be a model's.
"""

import sys
from pathlib import Path

import berth

# Its last expression is a DataFrame, which comes back as a table.
SUMMARISE = """
import pandas as pd

rows = pd.read_csv("data.csv", skipinitialspace=True, encoding_errors="replace")
numbers = rows.select_dtypes("number").replace([float("inf"), -float("inf")], float("nan")).dropna(axis=1, how="all")
if numbers.empty:
    raise ValueError("the file has no column of numbers")
numbers.agg(["count", "mean", "min", "max"]).T
"""

# It uses a variable of the first cell. The figure comes back as a PNG.
DRAW = """
import matplotlib.pyplot as plt

plt.rcParams["text.parse_math"] = False  # a $ in a name is text
numbers.iloc[:, :9].hist(figsize=(8, 6))
plt.show()
"""


def run_cell(box: berth.Session, code: str) -> berth.CellResult:
    execution = box.run_code(code, timeout="5m")
    if execution.error:
        raise ValueError(execution.error.value or execution.error.name)
    return execution.results[-1]


def analyse(path: str) -> tuple[berth.Table, bytes]:
    with (
        open(path, "rb") as file,
        berth.Client() as client,
        client.create(
            template="data", ephemeral=True, sudo=False, network={"allow": []}, packages="offline", ttl="15m"
        ) as box,
    ):
        box.files.write("data.csv", file)
        table = run_cell(box, SUMMARISE).table
        chart = run_cell(box, DRAW).png
    if not table or not chart:
        raise ValueError("the cells did not show a table and a chart")
    return table, chart


def printable(text: object) -> str:
    """Keeps what the file held from acting on the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)).strip()


def main(path: str, chart_path: str) -> None:
    table, chart = analyse(path)
    for name, row in zip(table["index"], table["rows"], strict=True):
        figures = (f"{label} {float(value):.10g}" for label, value in zip(table["columns"], row, strict=True))
        print(printable(f"{name}: {', '.join(figures)}"))
    Path(chart_path).write_bytes(chart)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: analyse_csv.py FILE CHART.png")
    try:
        main(sys.argv[1], sys.argv[2])
    except (OSError, ValueError, berth.BerthError) as error:
        sys.exit(f"analyse_csv.py: {printable(error)}")
