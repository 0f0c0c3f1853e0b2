"""A lower precision is verified only where the samples let it reach an output."""

import numpy as np
import pytest

import fuser
from tests.support import normal, parse

CHOICES = {
    "Where": "y = Where(flag, p, x)",
    "Mul": "f = Cast<to=1>(flag)  g = Mul(p, f)  y = Add(g, x)",
}
LAYERS = {
    "fp16": "h = Cast<to=10>(x)  q = MatMul(h, half)  p = Cast<to=1>(q)",
    "int8": "d = DequantizeLinear(codes, step)  p = MatMul(x, d)",
}


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("precision", LAYERS)
def test_a_lowered_layer_that_is_always_dropped_is_not_verified(precision, choice):
    codes = np.rint(30 * normal(64, 64)).clip(-127, 127).astype(np.int8)
    w = codes / np.float32(256)
    head = "(float[8,64] x, bool[1] flag) => (float[8,64] y)"
    weights = {"half": w.astype(np.float16)} if precision == "fp16" else {"codes": codes, "step": 1 / 256}
    a = parse(f"{head} {{ p = MatMul(x, w)  {CHOICES[choice]} }}", w=w)
    b = parse(f"{head} {{ {LAYERS[precision]}  {CHOICES[choice]} }}", **weights)

    def compared(*flags):
        samples = [{"x": normal(8, 64, seed=i), "flag": np.array([each])} for i, each in enumerate(flags)]
        return fuser.compare(a, b, samples=samples, timed=False, threads=1)

    never = compared(False, False, False)
    assert not never.passed and choice in never.doubt
    assert compared(False, False, True).passed
