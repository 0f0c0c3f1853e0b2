"""Whether the shape that a file declares for an output can be trusted."""

import pytest

from fuser import may_be_declared_wrongly
from tests.fuser.graph.inferred import inferred
from tests.support import parse


@pytest.mark.parametrize(
    ("declared", "node", "doubtful"),
    [
        ("N, T, 3", "Relu(x)", False),
        ("A, B, C", "Relu(x)", False),
        ("N, T, 4", "Relu(x)", True),
        ("1, T, 3", "Relu(x)", True),
        ("T, N, 3", "Relu(x)", True),
        ("A, A, 3", "Relu(x)", True),
        ("N, T", "Relu(x)", True),
        ("N, T, 3", "Squeeze(x)", True),
    ],
)
def test_a_declaration_is_doubtful_if_it_claims_more_than_inference(declared, node, doubtful):
    values = inferred(parse(f"(float[N, T, 3] x) => (float[{declared}] y) {{ y = {node} }}"))
    assert may_be_declared_wrongly(values["y"]) == doubtful
