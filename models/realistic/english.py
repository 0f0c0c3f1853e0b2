"""English sentences from a small grammar. Each passage keeps to one topic, so passages differ in meaning."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ..feeds import Rng

# People, things, verbs and places, each separated by spaces.
TOPICS = [
    (
        "cook baker waiter guest",
        "soup bread oven recipe onion",
        "tasted warmed served sliced",
        "kitchen market cafe",
    ),
    (
        "sailor captain diver pilot",
        "anchor rope boat net engine",
        "hauled repaired lowered tied",
        "harbour bay dock",
    ),
    (
        "doctor nurse patient surgeon",
        "vaccine chart wound dose scan",
        "checked treated ordered noted",
        "clinic ward lab",
    ),
    (
        "banker clerk trader auditor",
        "invoice loan budget tax share",
        "signed paid audited refused",
        "office bank city",
    ),
    (
        "farmer shepherd gardener vet",
        "wheat tractor fence seed lamb",
        "sold moved weighed watered",
        "field barn valley",
    ),
    (
        "singer drummer dancer critic",
        "song violin album piano chorus",
        "played tuned recorded praised",
        "hall studio club",
    ),
    (
        "judge lawyer witness juror",
        "verdict appeal claim contract law",
        "read denied upheld quoted",
        "court prison senate",
    ),
    (
        "coach goalkeeper runner fan",
        "ball trophy match medal race",
        "won lost kicked watched",
        "stadium gym park",
    ),
    (
        "engineer student tester user",
        "server program cable file screen",
        "built updated tested copied",
        "school cloud factory",
    ),
    (
        "astronomer chemist guide geologist",
        "comet crystal orbit fossil map",
        "found measured drew studied",
        "desert cave museum",
    ),
]
ADJECTIVES = (
    "old new quiet heavy bright small famous broken yellow careful strange final cheap frozen quick lazy"
)
DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
TEMPLATES = [
    "The {adjective} {person} {verb} the {thing} near the {place}.",
    "On {day}, one {person} {verb} {number} of them at the {place}.",
    "Why was the {adjective} {thing} left in the {place}?",
    "Every {person} knows that this {thing} costs ${number}.",
    "Nobody {verb} the {thing} before {hour}:30, said our {person}.",
    "Their {place} has just {hour} {adjective} rooms (see page {number}).",
    "If the {person} had {verb} that {thing}, it would look {adjective}!",
    "Item {number}: {adjective} {thing}, {verb} last {day}.",
]


def pick[Item](rng: Rng, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def words(rng: Rng) -> Iterator[str]:
    """An endless passage."""
    choices = dict(zip(("person", "thing", "verb", "place"), pick(rng, TOPICS), strict=True))
    choices |= {"adjective": ADJECTIVES, "day": DAYS}
    while True:
        slots = {slot: pick(rng, options.split()) for slot, options in choices.items()}
        numbers = {"number": rng.integers(2, 1000), "hour": rng.integers(2, 13)}
        yield from pick(rng, TEMPLATES).format(**slots, **numbers).split()


def passage(rng: Rng, word_count: int) -> str:
    start = int(rng.integers(8))
    return " ".join(islice(words(rng), start, start + word_count))
