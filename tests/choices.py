"""Runs passes with every choice taken, as a tuner might on some machine."""

import onnx

from fuser import Options
from fuser.rewriting.pass_manager import select
from tests.support import assert_same_answers, ops, random_feeds, run_with_choices


def rewritten_with(model, passes, option, settings):
    """Take `option`, or else each choice's first way to rewrite."""
    options = Options(**settings)

    def choose(choice):
        return option if option in choice.options else choice.options[1]

    result, _ = run_with_choices(model, select(passes, options), options, choose)
    return result


def forced(model, *passes, option=None, feeds=None, **settings):
    """Also require the same answers."""
    result = rewritten_with(model, passes, option, settings)
    onnx.checker.check_model(result, full_check=True)
    for each in feeds or [random_feeds(model, 5), random_feeds(model, 8, seed=1)]:
        assert_same_answers(model, result, each)
    return result


def assert_untouched(model, *passes, option=None, **settings):
    result = rewritten_with(model, passes, option, settings)
    assert {tensor.name for tensor in result.graph.initializer} <= {t.name for t in model.graph.initializer}
    assert ops(result) == ops(model)
    assert [node.input for node in result.graph.node] == [node.input for node in model.graph.node]


def weight_shapes(model, op_type="Conv"):
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    return [shapes[node.input[1]] for node in model.graph.node if node.op_type == op_type]
