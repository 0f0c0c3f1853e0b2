"""A search's answer, as a plan holds it."""

from typing import TypedDict

from fuser.graph.queries import name_of
from fuser.rewriting.lowering import Lowering, Selection

FP32, FIRST = "fp32", "first"
"""These stand for no form and for a site's first one."""


class Outcome(TypedDict):
    forms: dict[str, str]
    """By the name of a site, or of one of its tensors."""
    others: str
    """The form of every other site."""
    variant: int
    errors: dict[str, float]
    """By node, the error that it causes alone."""
    calibrated: bool


def selection_of(outcome: Outcome, lowering: Lowering) -> Selection:
    """Map a stored outcome onto the sites that the pass offers now."""
    selection = {}
    for site in lowering.sites:
        names = [site.name, *(name_of(node.outputs[0]) for node in site.nodes)]
        form = next((outcome["forms"][name] for name in names if name in outcome["forms"]), outcome["others"])
        if form != FP32:
            selection[site.name] = form if form in site.forms else next(iter(site.forms))
    return selection
