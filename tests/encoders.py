"""Small transformers in ONNX's text format, with the parts that tests vary left open."""

import numpy as np

from tests.support import normal, parse

WIDTH, HEADS, VOCABULARY = 8, 2, 20
LOWEST = float(np.finfo(np.float32).min)

ADDITIVE = """wide = Unsqueeze(mask, middle)
    kept = Cast<to = 1>(wide)
    hidden = Sub(unit, kept)
    bias = Mul(hidden, silence)"""
FIRST_TOKEN = "y = Gather<axis = 1>(last, zero)"

_LAYER = """
    q# = MatMul(x@, wq#)
    k# = MatMul(x@, wk#)
    v# = MatMul(x@, wv#)
    qh# = Reshape(q#, split)
    kh# = Reshape(k#, split)
    vh# = Reshape(v#, split)
    qt# = Transpose<perm = [0, 2, 1, 3]>(qh#)
    kt# = Transpose<perm = [0, 2, 3, 1]>(kh#)
    vt# = Transpose<perm = [0, 2, 1, 3]>(vh#)
    scores# = MatMul(qt#, kt#)
    {masking}
    p# = Softmax<axis = -1>(masked#)
    {guard}
    heads# = MatMul(weights#, vt#)
    tokens# = Transpose<perm = [0, 2, 1, 3]>(heads#)
    {merge}
    projected# = MatMul(merged#, wo#)
    sum# = Add(projected#, x@)
    normed# = LayerNormalization(sum#, gain, shift)
    up# = MatMul(normed#, wu#)
    biased# = Add(up#, shift)
    {activation}
    x# = Add(active#, normed#)"""
_PARTS = {
    "masking": "masked# = Add(scores#, bias)",
    "guard": "weights# = Identity(p#)",
    "merge": "merged# = Reshape(tokens#, merge)",
    "activation": "active# = Tanh(biased#)",
}
_SETTINGS = {
    "middle": [1, 2],
    "split": [0, 0, HEADS, WIDTH // HEADS],
    "merge": [0, 0, WIDTH],
    "unit": 1.0,
    "nothing": 0.0,
    "silence": LOWEST,
    "zero": 0,
    "minus_one": -1,
    "axis0": [0],
    "axis1": [1],
    "axis2": [2],
}


def encoder(head=FIRST_TOKEN, outputs="float[N, C] y", mask=ADDITIVE, layers=2, opset=17, **changes):
    """`head` reads `last`. `changes` are parts of a layer, where # is its number, or constants."""
    layer = _LAYER.format(**{name: changes.pop(name, part) for name, part in _PARTS.items()})
    body = "".join(layer.replace("#", str(n + 1)).replace("@", str(n)) for n in range(layers))
    names = [f"w{kind}{n + 1}" for n in range(layers) for kind in "qkvou"]
    weights = {name: normal(WIDTH, WIDTH, seed=seed) / 3 for seed, name in enumerate(names)}
    weights |= {"table": normal(VOCABULARY, WIDTH), "gain": normal(WIDTH, seed=1), "shift": normal(WIDTH)}
    text = f"""(int64[B, S] ids, int64[M, K] mask) => ({outputs}) {{
        x0 = Gather(table, ids)
        {mask}
        {body}
        last = Identity(x{layers})
        {head}
    }}"""
    return parse(text, opset, **weights | _SETTINGS | changes)


def masked_feeds(mask, shape=None):
    mask = np.asarray(mask, np.int64)
    return {"ids": np.random.default_rng(0).integers(VOCABULARY, size=shape or mask.shape), "mask": mask}
