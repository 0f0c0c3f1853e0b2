import pytest

import fuser
from tests.support import rewritten


@pytest.fixture
def fused(tmp_path):
    """Like `rewritten` for the cpu target, with every choice of the passes decided for the fusion."""

    def run(model, *passes, feeds=None):
        report = fuser.optimize(model, passes=passes, target="cpu", verify=False, tune=False).report
        for decision in report.decisions.values():
            decision.chosen = "fuse"
        plan = tmp_path / "plan.json"
        plan.write_text(report.to_json())
        return rewritten(model, *passes, feeds=feeds, target="cpu", plan=plan)

    return run
