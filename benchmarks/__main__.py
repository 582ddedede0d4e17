import argparse
from collections.abc import Callable
from functools import partial

from benchmarks import (
    board_games,
    calls,
    commands,
    data_plane,
    learning,
    other_worlds,
    reliability,
    rounds,
    scaling,
    speed,
)
from benchmarks.harness import Table
from benchmarks.publishing import publish
from perilune_core.allocator import keep_freed_memory

ROWS: dict[str, Callable[[], Table]] = {
    "solve": speed.solve,
    "rate": speed.rate,
    "share": speed.share,
    "replay": data_plane.replay,
    "collection": data_plane.collection,
    "final": learning.final,
    "scores": partial(learning.scores, learning.PUBLISHED),
    "walker": partial(learning.scores, learning.WALKER),
    "curves": learning.curves,
    "cartpole": partial(learning.scores, learning.CARTPOLE),
    "landers": partial(learning.scores, learning.LANDERS),
    "a3c": partial(learning.scores, learning.A3C),
    "on-policy": rounds.on_policy,
    "evolution": rounds.evolution,
    "act": speed.act,
    "report": speed.report,
    "commands": commands.commands,
    "calls": calls.calls,
    "search": board_games.search,
    "tic-tac-toe": board_games.tic_tac_toe,
    "connect-four": board_games.connect_four,
    "go": board_games.go,
    "mujoco": other_worlds.mujoco,
    "shapes": other_worlds.shapes,
    "capacity": other_worlds.capacity,
    "workers": scaling.workers,
    "crowd": scaling.crowd,
    "load": scaling.load,
    "checkpoint": reliability.checkpoint,
    "chaos": reliability.chaos,
    "soak": reliability.soak,
}


parser = argparse.ArgumentParser(description="Take measurements and rewrite their tables in docs/.")
parser.add_argument("rows", nargs="+", choices=ROWS)
keep_freed_memory()  # this process stands in for workers and the learner
for name in parser.parse_args().rows:
    publish(name, ROWS[name]())
