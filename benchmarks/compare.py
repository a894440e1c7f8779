"""CPU time and memory of `fairtrial compare`, beside pandas only reading the same file.

uv run python benchmarks/compare.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MAKE = """
import sys, numpy as np, pandas as pd
rows, rng = int(sys.argv[1]), np.random.default_rng(0)
frame = pd.DataFrame({"system": np.tile(["old", "new"], rows // 2),
    "task": [f"task-{n // 2}" for n in range(rows)], "quality": 1 * (rng.random(rows) < 0.8),
    "cost_usd": rng.lognormal(-4, 1, rows).round(6),
    "latency_ms": rng.lognormal(7, 1, rows).round()})
frame.to_csv(sys.argv[2], index=False)
frame.to_json(sys.argv[2] + ".jsonl", orient="records", lines=True)
"""


def measured(*arguments):
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1, 3)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


with tempfile.TemporaryDirectory() as folder:
    csv = str(Path(folder) / "runs.csv")
    for rows in (100_000, 1_000_000):
        measured("-c", MAKE, str(rows), csv)
        for file, read in ((csv, "read_csv(%r)"), (f"{csv}.jsonl", "read_json(%r, lines=True)")):
            ours = measured("-m", "fairtrial", "compare", file, "--baseline=old", "--minimize=cost")
            peer = measured("-c", f"import pandas; pandas.{read % file}")
            print(
                f"{rows:,} rows of {Path(file).suffix}: {ours[0]:.1f} s and {ours[1]:.0f} MB; "
                f"{ours[0] / peer[0]:.1f} and {ours[1] / peer[1]:.1f} times pandas"
            )
