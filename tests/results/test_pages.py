"""The report and the live page, in Chromium, where loopback is the only network."""

import contextlib
import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from perilune.results.report import report
from perilune.run_folder import RunFolder
from perilune_core.files import read_json
from tests.support import perilune, toy_command

MARKUP = "<img src=x onerror=alert(1)><b>&amp;{{7*7}}'\"<!--"
pytestmark = [pytest.mark.sealed, pytest.mark.slow]


@contextlib.contextmanager
def opened(url, width=1280):
    """Fails on any error in the console, any dialog, and any request to elsewhere."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults = browser.new_page(viewport={"width": width, "height": 900}), []
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        page.goto(url)
        yield page
        assert not faults
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def traces(page, chart):
    page.wait_for_selector(f"#{chart} .scatterlayer .trace", state="attached")
    return page.evaluate("(id) => document.getElementById(id).data", chart)


def column(run, key):
    return [line[key] for line in RunFolder(run).read_evaluations()]


def variant(run, name, seed, shift=0.0, changed=("", "")):
    """A copy under another seed, whose returns are higher by `shift`."""
    copy = RunFolder(shutil.copytree(run, run.parent / "runs" / name))
    text = copy.config.read_text().replace("seed: 0", f"seed: {seed}")
    copy.config.write_text(text.replace(*changed))
    lines = [e | {"return_mean": e["return_mean"] + shift} for e in copy.read_evaluations()]
    copy.evaluations.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("width", [1280, 360])
def test_a_report_plots_each_groups_mean_and_interval(run, tmp_path, width):
    for seed, shift in enumerate([0, 30, 60]):
        variant(run, f"a{seed}", seed, shift)
    variant(run, "b", 0, 5000, ("gamma: 0.9\n", "gamma: 0.5\n"))
    perilune("report", tmp_path / "runs", "--out", tmp_path / "r.html", "--threshold", 0)
    returns = np.array(column(run, "return_mean"))
    with opened((tmp_path / "r.html").as_uri(), width) as page:
        band, mean, _, other = traces(page, "return")
        assert mean["x"] == column(run, "env_steps") and mean["name"] == "td3, gamma=0.9"
        np.testing.assert_allclose([mean["y"], other["y"]], [returns + 30, returns + 5000])
        margin = 4.3027 * 30 / 3**0.5  # Student's t at 2 degrees of freedom
        np.testing.assert_allclose(band["y"][: len(returns)], returns + 30 + margin, atol=0.01)
        assert set(traces(page, "time")[1]["x"]) == set(column(run, "seconds"))
        np.testing.assert_allclose(traces(page, "bias")[1]["y"], column(run, "q_bias_mean"))
        dots = traces(page, "scatter")[1]
        samples = read_json(RunFolder(run).q_samples)["samples"]
        np.testing.assert_allclose(np.transpose([dots["x"], dots["y"]]), samples)
        cells = page.locator("#scores tbody tr").first.locator("td").all_inner_texts()
        assert cells[1:3] == ["3", f"{returns[-1] + 30:,.1f} ± {margin:.1f}"] and cells[6] == "0"
        assert page.locator("#scores td").last.inner_text() == "100"
        differing = page.locator("#settings td").all_inner_texts()
        assert differing == ["algorithm.gamma", "0.9", "0.5"]


def test_names_and_settings_stay_text(run, tmp_path):
    setting = f"</script>{MARKUP}<a href='http://127.0.0.1:9/'>"
    variant(run, MARKUP, 0, changed=("kwargs: {}", f"kwargs: {{note: {json.dumps(setting)}}}"))
    report([str(run), str(tmp_path / "runs")], tmp_path / "r.html")
    with opened((tmp_path / "r.html").as_uri()) as page:
        assert MARKUP in page.inner_text("#runs") and setting in page.inner_text("#settings")
        page.evaluate("Plotly.Fx.hover('return', [{curveNumber: 3, pointNumber: 2}])")
        assert setting in page.locator("#return .hovertext .name").text_content()
        assert not page.locator("body img, body b, body a").count()


def test_empty_and_damaged_runs_are_named_and_the_rest_is_shown(run, tmp_path):
    for name in ("empty", "torn", "ruined"):
        variant(run, name, 1)
    empty, torn, ruined = (RunFolder(tmp_path / "runs" / n) for n in ("empty", "torn", "ruined"))
    empty.evaluations.unlink()
    torn.evaluations.write_bytes(b'{"env_st\n' + torn.evaluations.read_bytes())
    odd = torn.read_evaluations()[-1] | {"q_bias_mean": np.nan, "mc_return_mean": "?"}
    torn.append(torn.evaluations, json.dumps(odd).encode() + b"\n")
    for path in (ruined.config, ruined.summary, ruined.q_samples, ruined.evaluations):
        path.write_bytes(b"\xff[{")
    said = perilune("report", tmp_path / "runs", "--out", tmp_path / "r.html").stderr
    with opened((tmp_path / "r.html").as_uri()) as page:
        for problem in ("empty has no evaluation", "1 damaged line", "ruined/summary.json"):
            assert problem in said and problem in page.inner_text("#top")
        assert traces(page, "return")[1]["y"] == column(run, "return_mean")
    assert "not a run folder" in perilune("report", tmp_path / "nothing", expect=2).stderr


def test_the_live_page_follows_a_run_by_itself(start, out, tmp_path):
    run = start(*toy_command("timed_homing", out, "steps=1e9", "evaluation.every_steps=4000"))
    run.wait_until(lambda status: status["status"] == "running")
    url = read_json(run.folder.addresses)["metrics"].removesuffix("metrics")
    assert f"watch    {url}\n" in run.output
    with opened(url) as page:
        seen = len(traces(page, "return")[1]["x"])
        while len(traces(page, "return")[1]["x"]) < seen + 2:
            page.wait_for_timeout(300)
        for chart, index, key in [
            ("return", 1, "return_mean"),
            ("predicted", 0, "q_mean"),
            ("predicted", 1, "mc_return_mean"),
            ("bias", 1, "q_bias_mean"),
        ]:
            values = traces(page, chart)[index]["y"]
            np.testing.assert_allclose(values, column(out, key)[: len(values)])
        assert max(traces(page, "speed")[0]["y"]) > 0 and "Limited by" in page.inner_text("#limit")
        assert str(run.pids("worker")[0]) in page.inner_text("#workers")
        assert page.request.post(url).status == 501 and page.request.get(f"{url}x").status == 404
    assert not report([str(out)], tmp_path / "live.html")
