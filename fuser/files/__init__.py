"""Reading and writing models."""

from fuser.files.load import Source, load
from fuser.files.protos import from_proto, to_proto
from fuser.files.save import save

__all__ = ["Source", "from_proto", "load", "save", "to_proto"]
