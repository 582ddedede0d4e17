import argparse
from concurrent.futures import ThreadPoolExecutor

from benchmarks.study import chart, tables
from benchmarks.study.runs import ARMS, train
from perilune_core import machine

_RUN_BYTES = 2_000_000_000

parser = argparse.ArgumentParser(description="Run the study, and rewrite docs/study.md.")
parser.add_argument(
    "runs", nargs="*", help=f"of {', '.join(ARMS)}, or one seed as in ddpg-101. Default: all."
)
jobs = {f"{name}-{seed}": (name, seed) for name, arm in ARMS.items() for seed in arm.seeds}
asked = set(parser.parse_args().runs or ARMS)
if unknown := asked - {*ARMS, *jobs}:
    parser.error(f"the study has no {', '.join(unknown)}")

chosen = [(arm, seed) for name, (arm, seed) in jobs.items() if asked & {name, arm}]
at_once = max(1, min(machine.cores(), machine.memory_bytes() // _RUN_BYTES))
with ThreadPoolExecutor(at_once) as pool:
    list(pool.map(lambda job: train(*job), chosen))
tables.write()
chart.draw()
