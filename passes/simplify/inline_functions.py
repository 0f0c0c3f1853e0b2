"""Calls of the model's own functions, replaced by their bodies so that other passes can see inside."""

from fuser import Pass, inline_functions

PASS = Pass(
    "inline-functions",
    "simplify",
    "Replace calls of local functions by their bodies.",
    lambda model, _: inline_functions(model),
)
