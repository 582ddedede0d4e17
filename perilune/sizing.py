"""What limits a run, and how many workers it can use. Both follow from who waits for whom."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perilune.ledger import Ledger

RATE_WINDOW_SECONDS = 6.0
# By then the rates are all of the present workers.
SETTLE_SECONDS = RATE_WINDOW_SECONDS + 1
# A side that waits for less than this share of its time is kept busy.
_FED = 0.1
_MOSTLY = 0.75
# The fewest workers would be busy all the time. These are busy for this share of it.
_TARGET_LOAD = 0.85
_MAX_GROWTH = 4


def bottleneck(ledger: "Ledger") -> str:
    rates = ledger.rates
    if ledger.held_for_evaluator:
        return "evaluator"
    if not rates or not ledger.losses:
        return "warm-up"
    turns = ledger.settings.algorithm.rounds()  # then each side waits while the other works
    if ledger.settings.replay.updates_per_step and rates["learner_waiting"] < (
        0.5 if turns else _FED
    ):
        return "learner"
    return "environments" if rates["workers_waiting"] < _MOSTLY else "replay"


def workers_needed(ledger: "Ledger") -> int:
    """Workers' busy time now, stretched to what a learner that never waits would ask of them."""
    busy = ledger.workers * (1 - ledger.rates["workers_waiting"])
    learning = max(1 / _MAX_GROWTH, 1 - ledger.rates["learner_waiting"])
    return max(1, math.ceil(busy / learning / _TARGET_LOAD))


def automatic_count(ledger: "Ledger") -> int:
    workers = ledger.settings.workers
    if not (ledger.rates and ledger.workers) or ledger.held_for_evaluator:
        return workers.count
    needed = workers_needed(ledger)
    starved = bottleneck(ledger) in ("environments", "warm-up") and not ledger.cores_are_busy
    if starved and ledger.rates["learner_waiting"] >= _FED:
        return min(max(needed, workers.count), workers.max)
    return min(needed, workers.count, workers.max)


def advice(ledger: "Ledger") -> str:
    limit, ratio = bottleneck(ledger), ledger.settings.replay.updates_per_step
    if limit == "warm-up":
        return "Workers are collecting the first rows, and learning has not begun."
    if limit == "evaluator":
        return "The learner waits for evaluations. More workers would not help."
    if limit == "replay":
        return "Workers mostly wait for the replay server. More of them would not help."
    if limit == "learner":
        needed = workers_needed(ledger)
        fewer = f", and {needed} would do" if needed < ledger.workers else ""
        return f"The learner sets the pace. More workers would not help{fewer}."
    if ledger.cores_are_busy:
        return "Environments set the pace, but every core is busy. More workers would not help."
    if not ratio:
        return "With the ratio off, environments set the pace. More workers would help."
    return (
        f"The learner waits for environments {ledger.rates['learner_waiting']:.0%} of the time. "
        f"More workers would help: try {max(workers_needed(ledger), ledger.workers + 1)}."
    )
