"""Reading and writing models."""

from fuser.files.atomic import check_writable, write_file
from fuser.files.load import Source, freeze_weights, from_proto, load
from fuser.files.save import for_runtime, proto_weights_folder, save, stored_bytes, to_proto
from fuser.files.weights import offload

__all__ = [
    "Source",
    "check_writable",
    "for_runtime",
    "freeze_weights",
    "from_proto",
    "load",
    "offload",
    "proto_weights_folder",
    "save",
    "stored_bytes",
    "to_proto",
    "write_file",
]
