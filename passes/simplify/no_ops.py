"""Nodes whose output is their input."""

from fuser import Op, Patch, Value, rule, rule_pass


@rule(Op("Identity", "x"))
def drop_identity(patch: Patch, x: Value) -> Value:
    return x


PASS = rule_pass("no-ops", "simplify", "Remove nodes that change nothing.", [drop_identity])
