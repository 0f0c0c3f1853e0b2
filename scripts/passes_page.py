"""python scripts/passes_page.py: write docs/passes.md from the installed passes."""

from itertools import groupby
from pathlib import Path

from fuser.analysis.catalogue import catalogue

PAGE = Path(__file__).parents[1] / "docs" / "passes.md"
INTRODUCTION = """# Passes

`python scripts/passes_page.py` generates this page. `fuser passes` prints the same list.

The default pipeline has each pass for the targets and precisions shown. `--passes` and `--skip` take the name
of a pass or of a stage.
"""
STAGES = {
    "simplify": "Removes what exporters leave behind.",
    "fuse": "Does the same work in fewer or cheaper steps, on any runtime.",
    "layout": "Keeps tensors in the blocked layout of onnxruntime's CPU provider. Skip it for others.",
    "precision": "The only stage that is not exact. It keeps within the [accuracy budget](accuracy.md).",
    "target": "Writes the forms that the [target](targets.md) has kernels for.",
}


def page() -> str:
    lines = [INTRODUCTION]
    for stage, entries in groupby(catalogue(), lambda each: each.stage):
        lines += [f"## {stage}\n", f"{STAGES[stage]}\n", "| Pass | What it does | Targets | Precisions |"]
        lines.append("|---|---|---|---|")
        for each in entries:
            cells = f"`{each.name}`", each.description.replace("|", r"\|"), *each.where
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
