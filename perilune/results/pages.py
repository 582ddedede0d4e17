"""One page for a live run and for stored ones. It needs nothing from outside itself."""

import importlib.util
from functools import cache
from pathlib import Path
from statistics import mean, median_low, pstdev
from typing import TYPE_CHECKING, Any

import jinja2

from perilune import layers
from perilune.results import figures
from perilune.results.confidence import margin
from perilune.results.groups import Group, RunView, differing, grouped

if TYPE_CHECKING:
    from perilune.ledger import Ledger

View = dict[str, Any]  # the HTML above and below the charts, and the charts
_NEVER = float("inf")


def page(title: str, view: View, live: bool) -> bytes:
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    script = (Path(plotly.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")
    return _render("page", title=title, view=view, live=live, plotly=script).encode(
        errors="replace"
    )


def live_view(name: str, ledger: "Ledger") -> View:
    status, settings = ledger.live_status(), ledger.settings
    shown = {"algorithm": {"name": settings.algorithm.name}, "env": {"id": settings.env.id}}
    run = RunView(name, layers.flatten(shown), status, ledger.evaluations, ledger.q_samples)
    return {
        "top": _render("live_top", run=run, status=status),
        "figures": figures.figures(grouped([run]), ledger.throughput or [(ledger.seconds, 0, 0)]),
        "bottom": _render("live_bottom", status=status),
    }


def report_view(runs: list[RunView], problems: list[str]) -> View:
    groups = grouped(runs)
    experiments = [group.runs[0].experiment for group in groups]
    settings = {key: [each.get(key) for each in experiments] for key in differing(experiments)}
    return {
        "top": _render("report_top", rows=list(map(_scores, groups)), problems=problems),
        "figures": figures.figures(groups),
        "bottom": _render("report_bottom", groups=groups, settings=settings),
    }


def _scores(group: Group) -> dict[str, Any]:
    scored = [run for run in group.runs if run.evaluations]
    returns = [[line["return_mean"] for line in run.evaluations] for run in scored]
    biases = [run.evaluations[-1].get("q_bias_mean") for run in scored]
    firsts = [run.steps_to_threshold for run in scored]
    middle = median_low([_NEVER if steps is None else steps for steps in firsts] or [_NEVER])
    return {
        "group": group,
        "final": _estimate([each[-1] for each in returns]),
        "best": _estimate([max(each) for each in returns]),
        "bias": _estimate([bias for bias in biases if isinstance(bias, int | float)]),
        "reached": sum(steps is not None for steps in firsts),
        "steps": None if middle == _NEVER else middle,
    }


def _estimate(values: list[float]) -> tuple[float, float | None] | None:
    if not values:
        return None
    return mean(values), margin(pstdev(values), len(values)) if len(values) > 1 else None


def _number(value: Any, digits: int | None = None) -> str:
    if not isinstance(value, int | float):
        return "\N{EN DASH}"
    if digits is None:
        digits = 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f}"


def _render(name: str, **values: Any) -> str:
    return _templates().get_template(f"{name}.html").render(values)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    templates.filters |= {"number": _number, "colour": figures.colour}
    return templates
