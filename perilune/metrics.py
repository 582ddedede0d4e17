"""The run's Prometheus metrics. A value that is not known yet is absent, not 0."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from perilune.ledger import Ledger

_EVALUATION = {
    "eval_return": ("return_mean", "Mean return of the newest evaluation."),
    "eval_success_ratio": ("success_rate", "Share of its episodes that succeeded."),
    "eval_env_steps": ("env_steps", "The step at which its snapshot was taken."),
    "eval_elo": ("elo", "A board-game snapshot's rating, with random play at 0."),
    "eval_rollout_win_ratio": ("rollout_win_rate", "Share of its wins against rollout search."),
    "eval_snapshot_win_ratio": ("snapshot_win_rate", "Share of its wins against earlier ones."),
    "q_predicted": ("q_mean", "The critic's mean Q over the evaluation's states."),
    "q_observed": ("mc_return_mean", "Mean discounted return that followed those states."),
    "q_bias": ("q_bias_mean", "Predicted minus observed Q, corrected for the time limit."),
    "q_bias_normalized": ("q_bias_normalized", "Mean of bias / max(|return|, 10)."),
    "q_bias_uncorrected": ("q_bias_uncorrected", "Bias with returns cut at the time limit."),
    "q_bias_p10": ("q_bias_p10", "First decile of the bias over states."),
    "q_bias_p90": ("q_bias_p90", "Last decile of the bias over states."),
    "q_overestimated_ratio": ("q_overestimated_share", "Share of states with Q too high."),
}
_TOTALS = {
    "env_steps": "Environment steps that the replay server has acknowledged.",
    "updates": "Updates applied.",
    "episodes": "Training episodes ended.",
    "evaluations_skipped": "Snapshots passed over because the evaluator was behind.",
    "rows_lost": "Rows lost with a replay server since their last checkpoint.",
    "updates_lost": "Updates lost with a learner since their last checkpoint.",
}
_BOTTLENECKS = ("warm-up", "environments", "learner", "replay", "evaluator")


class RunCollector(Collector):
    def __init__(self, run: str, ledger: Ledger) -> None:
        self._run, self._ledger = run, ledger
        self._began = time.monotonic()

    def collect(self) -> Iterator[Metric]:
        return (family for family in self._families() if family.samples)

    def _families(self) -> Iterator[Metric]:
        ledger, totals, table = self._ledger, self._ledger.totals, self._ledger.table
        for name, text in _TOTALS.items():
            yield self._family(CounterMetricFamily, name, text, getattr(totals, name))
        for name, (key, text) in _EVALUATION.items():
            yield self._family(GaugeMetricFamily, name, text, ledger.evaluation.get(key))

        settings, now = ledger.settings, time.monotonic()
        age = None if ledger.checkpointed_at is None else now - ledger.checkpointed_at
        interval = settings.checkpoint.every_seconds
        gauges = [
            ("env_steps_wanted", "The step at which the run ends.", settings.steps),
            ("replay_rows", "Rows in the replay table.", table.rows if table else None),
            ("workers", "Workers that are running.", ledger.workers),
            ("workers_wanted", "Workers that the run asks for.", settings.workers.count),
            ("policy_lag_updates", "Age of the newest chunk's policy.", ledger.policy_lag),
            ("replay_ratio", "Updates for each step after the warm-up.", ledger.replay_ratio),
            ("eval_best_return", "Best mean return of any evaluation.", ledger.best_return),
            ("checkpoint_age_seconds", "Time since the last checkpoint.", age),
            ("checkpoint_interval_seconds", "Time meant to pass between checkpoints.", interval),
            ("uptime_seconds", "Time since the run was started or resumed.", now - self._began),
        ]
        for name, text, value in gauges:
            yield self._family(GaugeMetricFamily, name, text, value)

        parts = dict.fromkeys(_BOTTLENECKS, 0) | {ledger.bottleneck: 1}
        yield self._family(
            GaugeMetricFamily, "bottleneck", "1 for the part that limits the run.", parts, "part"
        )

        waited = {"learner": totals.learner_waited_seconds, "worker": totals.workers_waited_seconds}
        yield self._family(GaugeMetricFamily, "loss", "The newest loss.", ledger.losses, "network")
        yield self._family(
            CounterMetricFamily, "wait_seconds", "Time spent waiting.", waited, "role"
        )
        yield self._family(
            CounterMetricFamily, "restarts", "Processes replaced.", totals.restarts, "role"
        )

        latency = SummaryMetricFamily(
            "perilune_call_seconds",
            "The replay server's time on a call, waiting left out.",
            labels=["run", "method"],
        )
        for method, timing in sorted(table.timings.items()) if table else []:
            latency.add_metric([self._run, method], timing.calls, timing.seconds)
        yield latency

    def _family(
        self,
        kind: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        text: str,
        values: float | Mapping[str, float] | None,
        *label: str,
    ) -> Metric:
        family = kind(f"perilune_{name}", text, labels=["run", *label])
        if isinstance(values, Mapping):
            for key, value in values.items():
                family.add_metric([self._run, key], value)
        elif values is not None:
            family.add_metric([self._run], values)
        return family
