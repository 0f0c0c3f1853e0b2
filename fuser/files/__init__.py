"""Reading and writing models."""

from fuser.files.atomic import Transaction as Transaction
from fuser.files.handover import for_runtime as for_runtime, reusing_weights as reusing_weights
from fuser.files.load import as_stored as as_stored, from_proto as from_proto, load as load
from fuser.files.save import (
    digest_of as digest_of,
    save as save,
    stored_bytes as stored_bytes,
    to_proto as to_proto,
)
