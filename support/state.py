"""State that can be captured as plain values and NumPy arrays, and put back exactly."""

from typing import Any, ClassVar

import numpy as np

State = dict[str, Any]
Keys = dict[str, str]


class Stateful:
    """`_saved` maps each key of the state to an attribute that changes after construction. A subclass adds to it.

    The keys are in users' files, so changing one needs a migration. The attributes can be renamed freely.
    """

    _saved: ClassVar[Keys] = {}

    def capture_state(self) -> State:
        """Its arrays share memory with the object."""
        return {key: _captured(getattr(self, name)) for key, name in _saved_of(type(self)).items()}

    def restore_state(self, state: State) -> None:
        """Tensors are filled in place, since kernels and the population hold on to them."""
        import torch

        for key, name in _saved_of(type(self)).items():
            current, saved = getattr(self, name), state[key]
            if isinstance(current, Stateful):
                current.restore_state(saved)
            elif isinstance(current, torch.Tensor):
                current.copy_(torch.from_numpy(saved).view(current.shape))
            elif isinstance(current, np.random.Generator):
                current.bit_generator.state = saved
            elif isinstance(current, torch.Generator):
                # Each kind of device has its own algorithm. On another kind the generator stays as it was seeded.
                if saved["device"] == current.device.type:
                    current.set_state(torch.from_numpy(saved["state"]))
            else:
                setattr(self, name, saved)


def _saved_of(kind: type) -> Keys:
    return {key: name for base in reversed(kind.__mro__) for key, name in vars(base).get("_saved", {}).items()}


def _captured(value: Any) -> Any:
    import torch

    if isinstance(value, Stateful):
        return value.capture_state()
    if isinstance(value, torch.Tensor):
        return value.cpu().numpy()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, torch.Generator):
        return {"device": value.device.type, "state": value.get_state().numpy()}
    return value
