"""A run's status, for a terminal."""

import shlex

from perilune_core.files import Record


def describe(state: Record, run: str) -> str:
    total = f" of {state['total_steps']:,}" if "total_steps" in state else ""
    evaluation = state.get("evaluation", {})
    rows = [
        ("status", state["status"], "{}"),
        ("steps", state["env_steps"], "{:,}" + total),
        ("updates", state["updates"], "{:,}"),
        ("steps/s", state.get("env_steps_per_second"), "{:,.0f}"),
        ("updates/s", state.get("updates_per_second"), "{:,.0f}"),
        ("replay rows", state["replay_rows"], "{:,}"),
        ("policy lag", state.get("policy_lag"), "{:,} updates"),
        ("supervisor", state.get("supervisor"), "on {}; these figures are its last checkpoint's"),
        ("workers", state.get("workers_wanted"), f"{state['workers']} of {{}}"),
        ("", state.get("unplaced"), "{}"),
        ("limited by", state["bottleneck"], "{}"),
        ("", state.get("advice"), "{}"),
        ("return", evaluation.get("return_mean"), "{:.1f}"),
        ("best return", state.get("best_return"), "{:.1f}"),
        ("Q-bias", evaluation.get("q_bias_mean"), "{:+.1f}"),
        *((p["role"], p, "pid {0[pid]} on {0[node]}") for p in state["processes"]),
        ("error", state.get("error"), "{}"),
    ]
    if state["status"] in ("dead", "stopped", "failed"):
        rows.append(("next", shlex.quote(run), "perilune resume {}"))
    return "\n".join(f"{name:13}{form.format(v)}" for name, v, form in rows if v is not None)
