"""The page as a browser builds and lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import fuser
from fuser.reporting.page import render
from fuser.reporting.report import TradeOff
from fuser.rewriting.choices import Decision
from fuser.rewriting.context import PassRecord, Refused
from models.samples import SAMPLES

CHROMIUM = shutil.which("chromium")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"""
HOSTILE = "</code><img src=x onerror=alert(1)><script>document.title='run'</script>{{ 7 * 7 }}"
# The page may run no script, so this one measures it from outside.
PROBE = """<iframe src="report.html" width="1000" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const width = node => node.getBoundingClientRect().width;
  document.body.textContent = JSON.stringify({
    sections: Object.fromEntries(all('[id]').map(node => [node.id, node.textContent])),
    bars: Object.fromEntries(all('section').map(node => [node.id, all(`#${node.id} td rect`).map(width)])),
    points: all('#trade circle').map(node => [node.cx.baseVal.value, node.cy.baseVal.value]),
    clipped: all('#trade text').filter(node => {
      const box = node.getBBox();
      return box.x < 0 || box.y < 0 || box.x + box.width > 640 || box.y + box.height > 240;
    }).length,
    active: all('script, img, link, iframe, [src], [href]').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    page = tmp_path_factory.mktemp("real") / "r.html"
    found = fuser.optimize(
        SAMPLES["pplcnet"].build(), tune=False, shape="image=1x3x64x64", report=page
    ).report
    assert page.read_text() == render(found)
    found.model = HOSTILE * 5
    found.decisions[HOSTILE] = Decision("wide", "keep", {"wide": 1.5, "keep": 2.5})
    found.passes[HOSTILE] = PassRecord(
        "precision",
        rewrites=1,
        refused={"key": Refused("rule", HOSTILE, "its weights are not constant")},
        details={
            "layer_errors": {HOSTILE: 0.02, "half as bad": 0.01, "broken": float("inf")},
            "kept_in_fp32": {HOSTILE: "it overflows", "head": "it is faster in fp32"},
            "fp32_milliseconds": {"head": 1.25},
        },
    )
    found.trade = [TradeOff(10, 0.01, 0.01, 1.5), TradeOff(14, 0.02, 0.025, 2), TradeOff(20, 0.04, 0.047, 3)]
    return found


@pytest.fixture(scope="module")
def shown(report, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "report.html").write_text(render(report))
    (folder / "probe.html").write_text(PROBE)
    flags = FLAGS.split()
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    browse = [CHROMIUM, *flags, f"--user-data-dir={folder / 'profile'}", (folder / "probe.html").as_uri()]
    dom = subprocess.run(browse, capture_output=True, text=True, timeout=300, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_every_part_is_there(shown):
    expected = {
        "summary": "verified on CPUExecutionProvider",
        "operators": "Conv",
        "passes": "Fold BatchNorm",
        "layer-errors": "half as bad",
        "kept": "it overflows",
        "decisions": "wide: 1.5 ms",
        "refusals": "its weights are not constant",
    }
    assert {key: part for key, part in expected.items() if part not in shown["sections"][key]} == {}


def test_bars_are_drawn_to_scale(shown, report):
    broken, worst, half = shown["bars"]["layer-errors"]
    assert broken == worst == pytest.approx(2 * half, rel=0.01) and worst > 100
    before, after = shown["bars"]["operators"][:2]
    name = re.search(r"Nodes\s+(\w+)", shown["sections"]["operators"])[1]
    times = report.operators_before[name].milliseconds, report.operators_after[name].milliseconds
    assert before / after == pytest.approx(times[0] / times[1], rel=0.05)


def test_names_stay_text_and_nothing_is_fetched(shown):
    assert all(
        HOSTILE in shown["sections"][key] for key in ("passes", "layer-errors", "decisions", "refusals")
    )
    assert shown["active"] == 0 and shown["overflow"] == 0


def test_the_trade_is_drawn_to_scale_with_the_tolerance_that_buys_each_point(shown):
    errors, speeds = zip(*((x - 50, 200 - y) for x, y in shown["points"]), strict=True)
    assert [0.04 * each / errors[-1] for each in errors] == pytest.approx([0.01, 0.02, 0.04], rel=0.01)
    assert [3 * each / speeds[-1] for each in speeds] == pytest.approx([1.5, 2, 3], rel=0.01)
    labels = ("this result", "--tolerance 0.025", "--tolerance 0.047", "3.00x")
    assert all(each in shown["sections"]["trade"] for each in labels) and not shown["clipped"]


def test_a_node_in_fp32_shows_its_time(shown):
    assert re.search(r"head\W+1\.25 ms", shown["sections"]["kept"])
