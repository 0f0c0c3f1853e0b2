"""Every trained model, by set and by name."""

from .breadth import BREADTH
from .common import COMMON
from .more import MORE, UNSEEN
from .trained import ZooModel
from .transformers import TRANSFORMERS
from .zoo import ZOO

SETS: dict[str, dict[str, ZooModel]] = {
    "common": COMMON,
    "transformers": TRANSFORMERS,
    "more": MORE,
    "unseen": UNSEEN,
    "zoo": ZOO,
    "breadth": BREADTH,
}
MODELS: dict[str, ZooModel] = {name: model for models in SETS.values() for name, model in models.items()}
