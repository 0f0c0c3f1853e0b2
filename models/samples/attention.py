"""Layers that the transformer samples share, as torch's tracing exporter spells them."""

from .builder import GraphBuilder

VOCABULARY = 512
WIDTH = 192
HEAD_WIDTH = 32
HIDDEN = 512


class TransformerBuilder(GraphBuilder):
    width, head_width = WIDTH, HEAD_WIDTH

    @property
    def heads(self) -> int:
        return self.width // self.head_width

    def embed(self, ids: str, rows: int) -> str:
        return self.op("Gather", self.normal(rows, self.width, std=0.7), ids)

    def linear(self, x: str, inputs: int = WIDTH, outputs: int = WIDTH, *, bias: bool = True) -> str:
        product = self.op("MatMul", x, self.normal(inputs, outputs, std=inputs**-0.5))
        return self.op("Add", self.normal(outputs, std=0.1), product) if bias else product

    def root_mean_square(self, x: str) -> str:
        mean_square = self.op("ReduceMean", self.op("Pow", x, 2.0), axes=[-1])
        return self.op("Sqrt", self.op("Add", mean_square, 1e-5))

    def split_heads(self, x: str) -> str:
        heads = self.reshape(x, self.dimension(x, 0), self.dimension(x, 1), self.heads, self.head_width)
        return self.op("Transpose", heads, perm=[0, 2, 1, 3])

    def attend(self, query: str, key: str, value: str, additive_mask: str) -> str:
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 1, 3, 2]))
        masked = self.op("Add", self.op("Div", scores, self.head_width**0.5), additive_mask)
        heads = self.op("MatMul", self.op("Softmax", masked, axis=-1), value)
        merged = self.op("Transpose", heads, perm=[0, 2, 1, 3])
        return self.reshape(merged, self.dimension(merged, 0), self.dimension(merged, 1), self.width)
