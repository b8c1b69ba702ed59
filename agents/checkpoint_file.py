"""The file that holds an agent, and with it a run's state."""

from ..samplers.io.tensor_file import FileFormat

CHECKPOINT_NAME = "checkpoint.safetensors"

_FORMAT = FileFormat("checkpoint", "ensembayes_format_version", 1)
read_checkpoint, write_checkpoint = _FORMAT.read, _FORMAT.write
