"""State that can be captured as plain values and NumPy arrays, and put back exactly."""

from typing import Any, ClassVar

import numpy as np
import torch

State = dict[str, Any]


class Stateful:
    """`_saved` names the attributes that change after construction.

    The names, less their leading underscore, are keys in users' files: renaming one needs a migration.
    """

    _saved: ClassVar[tuple[str, ...]] = ()

    def _state(self) -> State:
        """Its arrays share memory with the object."""
        return {name.lstrip("_"): _captured(getattr(self, name)) for name in self._saved}

    def _restore(self, state: State) -> None:
        """Tensors are filled in place, since kernels and the population hold on to them."""
        for name in self._saved:
            current, saved = getattr(self, name), state[name.lstrip("_")]
            if isinstance(current, Stateful):
                current._restore(saved)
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


def _captured(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value._state()
    if isinstance(value, torch.Tensor):
        return value.cpu().numpy()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, torch.Generator):
        return {"device": value.device.type, "state": value.get_state().numpy()}
    return value
