"""The charts of the live page and of the report, as plotly.js takes them."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from perilune.results.confidence import margin
from perilune.results.groups import Group, RunView
from perilune_core.arrays import Array

Figure = dict[str, Any]
Trace = dict[str, Any]

COLOURS = (
    *("#2f7ed8", "#e8772e", "#1fa67a", "#c955a5", "#8b6fd6"),
    *("#d9a514", "#d94a4a", "#3bb5c9", "#8a9a2b", "#96755b"),
)
MAX_POINTS = 400
_AXES = {"env_steps": "environment steps", "seconds": "seconds"}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def figures(groups: list[Group], throughput: Sequence[Sequence[float]] = ()) -> list[Figure]:
    """Those that have something to show."""
    band = "Mean and its 95 % confidence interval over seeds, or for a single run over episodes."
    bias = (
        "Above zero the critic over-estimates. The band is the 95 % confidence interval over "
        "seeds, or for a single run the middle 80 % of states."
    )
    found = [_curves("return", "Return", band, groups, "return_mean", "env_steps")]
    if not throughput:
        found.append(_curves("time", "Return by time", band, groups, "return_mean", "seconds"))
    found += [
        _curves("elo", "Elo", "Random play is at 0.", groups, "elo", "env_steps"),
        _predicted(groups),
        _curves("bias", "Q-bias", bias, groups, "q_bias_mean", "env_steps"),
        _scatter(groups),
        _throughput(throughput),
    ]
    return [figure for figure in found if figure["traces"]]


def _curves(name: str, title: str, note: str, groups: list[Group], key: str, axis: str) -> Figure:
    traces: list[Trace] = []
    for index, group in enumerate(groups):
        x, mean, half, counts = _across(group.runs, key, axis)
        low, high = mean - half, mean + half
        if len(group.runs) == 1:
            low, high = _own_spread(group.runs[0], key, axis, x, mean)
        if len(x):
            outline = {"x": [*x, *x[::-1]], "y": [*high, *low[::-1]], "mode": "none"}
            shade = {"fill": "toself", "fillcolor": f"{colour(index)}2b", "hoverinfo": "skip"}
            seeds = [f"{count} runs" if count > 1 else "" for count in counts]
            traces += [outline | shade, _line(x, mean, group.label, index) | {"text": seeds}]
    return {"id": name, "title": title, "note": note, "x": _AXES[axis], "traces": traces}


def _predicted(groups: list[Group]) -> Figure:
    traces = []
    for index, group in enumerate(groups):
        for key, word, dash in (("q_mean", "Q", "solid"), ("mc_return_mean", "return", "dot")):
            x, mean, _, _ = _across(group.runs, key, "env_steps")
            traces += [_line(x, mean, f"{word}: {group.label}", index, dash)] if len(x) else []
    note = "The critic's mean Q (solid), and the discounted return that followed (dotted)."
    title, axis = "Predicted and observed Q", _AXES["env_steps"]
    return {"id": "predicted", "title": title, "note": note, "x": axis, "traces": traces}


def _scatter(groups: list[Group]) -> Figure:
    traces: list[Trace] = []
    for index, group in enumerate(groups):
        pairs = [pair for run in group.runs for pair in _pairs(run)[:: len(group.runs)]]
        if pairs:
            observed, predicted = map(list, zip(*pairs, strict=True))
            marker = {"color": colour(index), "size": 5, "opacity": 0.55}
            name = html.escape(group.label, quote=False)
            traces.append(
                {"x": observed, "y": predicted, "mode": "markers", "marker": marker, "name": name}
            )
    if values := [value for trace in traces for value in trace["x"]]:
        ends, line = [min(values), max(values)], {"color": "#8a93a3", "width": 1, "dash": "dash"}
        traces.append({"x": ends, "y": ends, "mode": "lines", "line": line, "hoverinfo": "skip"})
    note = "States of the newest evaluation. Above the dashed line, Q is too high."
    axes = {"x": "return that followed", "y": "Q"}
    return {"id": "scatter", "title": "Q against the return", "note": note, "traces": traces} | axes


def _pairs(run: RunView) -> list[Sequence[float]]:
    """A run that has kept no states gives its newest evaluation's means."""
    return run.q_samples.get("samples") or _series(run, "q_mean", "mc_return_mean").T[-1:].tolist()


def _throughput(points: Sequence[Sequence[float]]) -> Figure:
    traces = []
    if points:
        seconds, steps, updates = np.transpose(points)
        traces = [_line(seconds, steps, "steps/s", 0), _line(seconds, updates, "updates/s", 1)]
    note = "Environment steps (blue) and updates (orange) a second."
    return {"id": "speed", "title": "Throughput", "note": note, "x": "seconds", "traces": traces}


def _line(x: Array, y: Array, name: str, index: int, dash: str = "solid") -> Trace:
    return {
        "x": x.tolist(),
        "y": y.tolist(),
        "name": html.escape(name, quote=False),  # plotly.js reads tags in it
        "mode": "lines" if len(x) > 1 else "markers",
        "line": {"color": colour(index), "width": 2, "dash": dash},
    }


def _series(run: RunView, key: str, axis: str) -> Array:
    """[2, points]."""
    lines = [line for line in run.evaluations if None not in (line.get(key), line.get(axis))]
    points = np.array([(line[axis], line[key]) for line in lines], float).reshape(-1, 2)
    return points[np.isfinite(points).all(1)].T


def _across(runs: list[RunView], key: str, axis: str) -> tuple[Array, Array, Array, Array]:
    """At each x: the mean of the runs that cover it, its margin, and their number."""
    series = [each for run in runs if (each := _series(run, key, axis)).size]
    x = np.unique(np.concatenate([np.zeros(0), *(xs for xs, _ in series)]))
    if not series:
        return x, x, x, x
    x = x[np.linspace(0, len(x) - 1, min(len(x), MAX_POINTS)).round().astype(int)]
    ended: float | None = np.nan
    if axis == "seconds":  # or else the quickest runs would drop out of the mean as they finish
        x, ended = x[x >= max(xs[0] for xs, _ in series)], None
    values = np.array([np.interp(x, xs, ys, np.nan, ended) for xs, ys in series])
    counts = np.isfinite(values).sum(0)
    half = np.array(list(map(margin, np.nanstd(values, 0), counts.tolist())))
    return x, np.nanmean(values, 0), half, counts


def _own_spread(run: RunView, key: str, axis: str, x: Array, mean: Array) -> tuple[Array, Array]:
    def at(name: str) -> Array:
        points = _series(run, name, axis)
        return np.interp(x, points[0], points[1]) if points.size else np.zeros(len(x))

    if key == "q_bias_mean":
        return at("q_bias_p10"), at("q_bias_p90")
    half = list(map(margin, at("return_std"), at("episodes").astype(int).tolist()))
    return (mean - half, mean + half) if key == "return_mean" else (mean, mean)
