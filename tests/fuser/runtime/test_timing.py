import random

import pytest

from fuser.runtime import timing


class Machine:
    """A clock that only the sessions advance, with drift, jitter and stalls."""

    def __init__(self, seed):
        self.now, self.speed, self.random = 0.0, 1.0, random.Random(seed)

    def run(self, seconds):
        self.speed = min(max(self.speed * self.random.uniform(0.98, 1.02), 0.5), 2)
        taken = (
            seconds
            * self.speed
            * (10 if self.random.random() < 0.05 else 1)
            * self.random.uniform(0.97, 1.03)
        )
        self.now += taken
        return taken * 1000


@pytest.fixture
def compare(monkeypatch):
    def run(baseline, candidate, seed, **settings):
        machine = Machine(seed)
        monkeypatch.setattr(timing.time, "perf_counter", lambda: machine.now)
        return timing.measure(
            lambda: [[machine.run(baseline), machine.run(candidate)] for _ in range(8)],
            1.0,
            **settings,
        )

    return run


def test_noise_is_seldom_taken_for_a_gain(compare):
    assert sum(compare(0.001, 0.001, seed).faster for seed in range(200)) <= 2


def test_a_real_difference_is_found_through_the_noise(compare):
    assert sum(compare(0.001, 0.0009, seed).faster for seed in range(50)) == 50
    assert sum(compare(0.001, 0.0011, seed, resolution=0.02).slower for seed in range(50)) == 50


def test_the_speedup_is_known_to_the_resolution(compare):
    assert compare(0.003, 0.002, 0, resolution=0.02).speedup == pytest.approx(1.5, rel=0.02)
