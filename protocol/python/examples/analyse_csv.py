"""Summarises the numeric columns of a CSV file in a throw-away session: python analyse_csv.py FILE.

The session has no network and no way to root, and is deleted afterwards, so ANALYSIS could be code that a model wrote.
"""

import sys

import berth

ANALYSIS = """
import csv, math, sys

with open("data.csv", newline="", encoding="utf-8-sig", errors="replace") as file:
    rows = [row for row in csv.reader(file, skipinitialspace=True) if row]
if not rows:
    sys.exit("the file is empty")

for i, name in enumerate(rows[0]):
    try:
        values = [float(row[i]) for row in rows[1:] if i < len(row) and row[i].strip()]
    except ValueError:
        continue
    if values and all(map(math.isfinite, values)):
        name = "".join(letter if letter.isprintable() else " " for letter in name).strip()
        mean = math.fsum(value / len(values) for value in values)
        print(f"{name}: count {len(values)}, mean {mean:g}, min {min(values):g}, max {max(values):g}")
"""


def analyse(path: str) -> berth.models.Result:
    with (
        open(path, "rb") as file,
        berth.Client() as client,
        client.create(ephemeral=True, sudo=False, network={"allow": []}, packages="offline", ttl="10m") as box,
    ):
        box.files.write("data.csv", file)
        return box.run(["python3", "-X", "utf8", "-c", ANALYSIS], timeout="5m", max_output=1 << 20)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: analyse_csv.py FILE")
    try:
        result = analyse(sys.argv[1])
    except (OSError, ValueError, berth.BerthError) as error:
        sys.exit(f"analyse_csv.py: {error}")
    print(result.stdout, end="")
    if result.exit_code != 0:
        sys.exit(f"analyse_csv.py: {result.stderr.strip() or result.status}")
