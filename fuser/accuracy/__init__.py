"""What lossy passes share: metrics, the accuracy budget, observed ranges, blocklists and the search."""

from fuser.accuracy.blocklist import Blocklist, label
from fuser.accuracy.budget import Budget, Loader, Runner, Score, typed_for
from fuser.accuracy.observe import Range, observe, observe_ranges
from fuser.accuracy.search import Outcome, search

__all__ = [
    "Blocklist",
    "Budget",
    "Loader",
    "Outcome",
    "Range",
    "Runner",
    "Score",
    "label",
    "observe",
    "observe_ranges",
    "search",
    "typed_for",
]
