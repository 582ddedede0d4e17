"""Each seed's return and bias along the run."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import ROOT
from benchmarks.study.runs import stored
from perilune.results.figures import colour

_PANELS = {
    "return_mean": "Evaluation return",
    "q_bias_uncorrected": "Q-bias, uncorrected",
    "q_bias_mean": "Q-bias, corrected for the time limit",
}


def draw() -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels: Any = figure.subplots(1, len(_PANELS))
    panels[2].sharey(panels[1])
    runs = {seed: run["curves"] for seed, run in stored("ddpg").items()}
    for panel, (key, title) in zip(panels, _PANELS.items(), strict=True):
        steps = np.array(next(iter(runs.values()))["env_steps"]) / 1000
        panel.axhline(200 * (key == "return_mean"), color="grey", linestyle="--", linewidth=0.8)
        for index, (seed, curves) in enumerate(runs.items()):
            panel.plot(steps, curves[key], color=colour(index), lw=0.8, alpha=0.6, label=str(seed))
        mean = np.mean([curves[key] for curves in runs.values()], axis=0)
        panel.plot(steps, mean, color="black", lw=1.6, label="mean")
        panel.set(title=title, xlabel="thousands of steps")
    panels[0].legend(ncols=3, fontsize="small", frameon=False, loc="lower right")
    figure.savefig(ROOT / "docs" / "images" / "study.png", dpi=110)
