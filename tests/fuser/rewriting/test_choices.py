"""A choice's key names the same place whatever was chosen before it."""

from fuser import KEEP, Op, Options, rule, rule_pass
from tests.support import parse, run_with_choices

MODEL = parse("(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }")


@rule(Op("Relu", "x"))
def spell_out(patch, x):
    """The longer way uses up more names before it comes to the LeakyRelus."""
    if patch.choose("short", "long") == "long":
        x = patch.op("Neg", patch.op("Neg", x))
    leaky = patch.op("LeakyRelu", patch.op("LeakyRelu", x, alpha=0.5), alpha=0.25)
    return patch.op("Max", leaky, 0.0)


@rule(Op("LeakyRelu"))
def ask(patch):
    patch.choose(default=KEEP)


def asked(first):
    """The name of the tensor at each choice, by the choice's key."""
    names = {}

    def choose(choice):
        names[choice.key] = choice.nodes[0].outputs[0].name
        return first if first in choice.options else KEEP

    run_with_choices(MODEL, [rule_pass("mine", "fuse", "", [spell_out, ask])], Options(), choose)
    return names


def test_a_choice_at_a_tensor_of_the_original_is_named_after_it():
    assert list(asked(KEEP)) == ["spell_out@y"]


def test_choices_at_new_tensors_keep_their_keys_where_their_names_change():
    short, long = asked("short"), asked("long")
    assert list(short) == list(long) and len(short) == 3
    assert list(short.values()) != list(long.values())
