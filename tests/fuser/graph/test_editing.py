from fuser import DataType, Value, inherit
from tests.fuser.graph.inferred import inferred, model_of


def test_a_value_of_unknown_type_inherits_the_type_with_the_name():
    inherit(new := Value(), inferred(model_of("float[2] x", "y = Relu(x)"))["y"])
    assert (new.name, new.dtype) == ("y", DataType.FLOAT)
