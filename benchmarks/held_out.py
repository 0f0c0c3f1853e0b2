"""The inputs on which results are judged, which no tool has seen, and the original's answers to them."""

import pickle
import time
from pathlib import Path

from models.agreement import Run, accuracy
from models.feeds import SHARES, Array, Draw, Feed
from models.trained import ZooModel

from .runtimes import Runner
from .selection import HELD_OUT_SEED

SEEDS = range(HELD_OUT_SEED, SHARES)
FEWEST = 18
MOST_SECONDS, MOST_INPUT_BYTES, MOST_OUTPUT_BYTES = 20, 2**31, 2**29


class HeldOut:
    """Keeps the inputs in a folder, since a decoder's caches are large and slow to make."""

    def __init__(self, model: ZooModel, original: Runner, folder: Path, most: int) -> None:
        self._model, self._folder = model, folder
        folder.mkdir(parents=True, exist_ok=True)
        self.count = min(most, max(FEWEST, self._affordable(original)))
        self._expected = self._answers(original)

    def feed(self, number: int) -> Feed:
        path = self._folder / f"{number:04}.pickle"
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(self._model.make_feed(_draw(number), 1)))
            partial.replace(path)
        feed: Feed = pickle.loads(path.read_bytes())
        return feed

    def judge(self, result: Runner, *, int4: bool) -> str:
        """The agreement, the accuracy where there are labels, and whether the answers count as kept."""
        model, expected, actual = self._model, self._expected, self._answers(result)
        assert model.agreement is not None
        text, labels = f"{model.agreement(expected, actual):.4g}", None
        if model.make_labels:
            labels = [label for number in range(self.count) for label in model.make_labels(_draw(number), 1)]
            text += f"; {accuracy(actual, labels):.3f} of {accuracy(expected, labels):.3f}"
        return text + ("" if model.kept(expected, actual, labels, int4=int4) else " (lost)")

    def _answers(self, runner: Runner) -> Run:
        return [self._answer(runner, self.feed(number)) for number in range(self.count)]

    def _answer(self, runner: Runner, feed: Feed) -> list[Array]:
        """Without a decoder's cache. Copied, or each would hold on to the whole arena of its session."""
        return [output.copy() for output in runner(feed)[: 1 if self._model.usage else None]]

    def _affordable(self, original: Runner) -> int:
        """Fewer for a model that is slow, or has large inputs or outputs."""
        answer = self._answer(original, feed := self.feed(0))
        start = time.perf_counter()
        original(feed)
        return int(
            min(
                MOST_SECONDS / (time.perf_counter() - start),
                MOST_INPUT_BYTES / sum(each.nbytes for each in feed.values()),
                MOST_OUTPUT_BYTES / sum(each.nbytes for each in answer),
            )
        )


def _draw(number: int) -> Draw:
    index, turn = divmod(number, len(SEEDS))
    return Draw(SEEDS[turn], index)
