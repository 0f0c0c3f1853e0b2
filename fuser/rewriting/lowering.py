"""The interface of a lossy pass. It offers forms for places of a model, and the engine picks among them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

Selection = Mapping[str, str]
"""The form of each site that leaves fp32, by the site's name."""


@dataclass(frozen=True)
class Form:
    """One way to compute a site in a lower precision."""

    noise: float = 1.0
    """A guess at its squared error, which only has to rank it among all forms of the pass."""
    saved_bytes: int = 0
    precision: str = ""
    """If it may differ from the one that was asked for, as int8 does among int4."""


@dataclass(frozen=True, eq=False)
class Site:
    """Nodes that change their precision together."""

    name: str
    """The name of one of its tensors, which identifies the site in a plan."""
    nodes: Sequence[ir.Node]
    forms: Mapping[str, Form]
    """By name. The first is taken when nothing is timed and accuracy allows."""
    layers: int = 0
    """How many weighted layers it has."""
    is_for_size: bool = False
    """Whether it only makes the file smaller, so that timing does not decide it."""


@dataclass(frozen=True)
class Link:
    """A tensor that stays in low precision between lowered sites, and is converted for any other node."""

    writer: Site | None
    readers: Sequence[Site | None]
    """None stands for a node that is no site, or for an output."""
    elements: int
    conversion_factor: float = 1.0
    """How much more than usual it costs to leave the narrow type here."""


@dataclass(frozen=True)
class Applied:
    """What became of a selection."""

    owners: Mapping[str, str]
    """The name of the site that each new node computes for, by the node's name."""
    refused: Collection[str] = ()
    """The names of the sites that could not be lowered in full."""


class Lowering(ABC):
    """What a lossy pass can do to one model."""

    sites: Sequence[Site] = ()
    """In the graph's order."""
    links: Sequence[Link] = ()
    kept: Mapping[ir.Node, str] = {}
    """Why each node that computes floats is in no site."""
    layers: int = 0
    """How many weighted layers the model has."""
    variants: int = 1
    """How many ways it has to choose its parameters. The engine takes the most accurate."""
    is_for_speed: bool = True
    """If so, each form is timed, and a result that is slower than fp32 is dropped. If not, bytes count."""
    is_fitted: bool = False
    """Whether its weights depend on the samples, so that a plan needs them again."""
    notes: Sequence[str] = ()
    """Sentences for the summary, if anything is lowered."""

    @abstractmethod
    def apply(
        self, model: ir.Model, selection: Selection, variant: int, rough: bool
    ) -> Applied | Mapping[str, str]:
        """Edit a copy of the model that the sites were found in. `rough` asks for quickly rounded weights.

        A pass that never refuses a site may return the `owners` alone.
        """
