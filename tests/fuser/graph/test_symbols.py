"""Arithmetic on symbolic sizes. What it claims must hold for all lengths, zero too."""

import itertools

import pytest

from fuser.graph.shapes.symbols import (
    add,
    at_least,
    broadcast,
    broadcast_shapes,
    exact_quotient,
    floor_divide,
    is_length_too,
    maximum,
    minimum,
    multiply,
    product,
    subtract,
)

LINES = list(itertools.product(range(-1, 4), range(-4, 4)))


def line(slope, offset, n="n"):
    return add(multiply(n, slope), offset)


def test_equal_polynomials_have_equal_names():
    assert multiply(add("n", 1), subtract("n", 1)) == subtract(multiply("n", "n"), 1)
    assert product(["n", 2, "m"]) == add(multiply("m", "n"), multiply("n", "m"))
    assert len({"n", add("n", 1), add("n", "m"), multiply("n", 2), multiply("n", "m")}) == 5


def test_what_cancels_leaves_a_number_or_a_symbol():
    assert subtract(add("n", 3), "n") == 3
    assert subtract(add("n", "m"), "m") == "n"
    assert (multiply("n", 0), multiply("n", 1), product([])) == (0, "n", 1)


@pytest.mark.parametrize(
    ("a", "b", "quotient"),
    [
        (line(6, 4), 2, line(3, 2)),
        (product(["n", "m", 4]), multiply("m", 2), multiply("n", 2)),
        (add("n", 1), add("n", 1), 1),
        (line(6, 3), 2, None),
        (add("n", "m"), "n", None),
        ("n", multiply("n", "n"), None),
        (line(2, 2), add("n", 3), None),
        (0, 0, None),
    ],
)
def test_a_quotient_is_exact_or_absent(a, b, quotient):
    assert exact_quotient(a, b) == quotient


def test_a_rounded_quotient_is_a_symbol_of_its_own():
    assert (floor_divide(7, 2), floor_divide(line(4, 0), 2)) == (3, line(2, 0))
    assert floor_divide("n", 2) == floor_divide("n", 2) != floor_divide("n", 3)
    assert multiply(floor_divide("n", 2), 2) != "n"


def test_at_least_means_for_every_length():
    for a, b in itertools.product(LINES, repeat=2):
        always = all(line(*a, n) >= line(*b, n) for n in range(12))
        assert at_least(line(*a), line(*b)) == always, (a, b)


def test_a_number_is_a_length_too_only_if_it_is_never_negative_where_the_length_is_not():
    for number, length in itertools.product(LINES, repeat=2):
        if is_length_too(line(*number), line(*length)):
            assert all(line(*number, n) >= 0 for n in range(12) if line(*length, n) >= 0), (number, length)
    assert is_length_too(line(1, -1), line(2, -1)) and is_length_too(line(1, -2), line(1, -2))
    assert not is_length_too(line(1, -1, "m"), line(2, -1))


def test_an_extreme_is_the_operand_that_is_known_to_win():
    longer = add("n", 1)
    assert maximum("n", longer) == maximum(longer, "n") == longer
    assert minimum("n", longer) == minimum(longer, "n") == "n"
    assert maximum("n", "m") == maximum("m", "n") != minimum("n", "m")


def test_an_extreme_is_a_length_only_if_it_cannot_be_negative():
    signed = subtract("m", 1)
    assert at_least(maximum("n", signed), 0) and at_least(minimum("n", "m"), 0)
    assert not at_least(minimum("n", signed), 0)
    assert not at_least(maximum(subtract("n", 1), signed), 0)


def test_a_polynomial_that_is_too_large_to_keep_may_be_negative():
    assert not at_least(product(subtract(name, 1) for name in "abcdefgh"), 0)


def test_two_symbols_broadcast_to_a_third():
    both = broadcast("n", "m")
    assert both not in ("n", "m")
    assert both == broadcast("m", "n") == broadcast(both, "n") != broadcast(both, "k")


def test_shapes_broadcast_from_the_right():
    assert broadcast_shapes(("n", 1, "m", 1), ("k", 3, 1), ()) == ("n", "k", 3, 1)
