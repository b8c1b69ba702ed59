"""How an `SMCDQN`, or an object of a user's subclass, turns into the tabular agent when that is asked for."""

from functools import cache, wraps
from typing import Any, TypeVar

from ..base import EnsembleAgent
from .agent import TabularSMCDQN
from .config import TabularConfig

Default = TypeVar("Default", bound=type[EnsembleAgent])


def or_tabular(default: Default) -> Default:
    """Given a `TabularConfig` or a `likelihood`, the decorated class makes a `TabularSMCDQN` and runs none of its code.

    The two classes share only `EnsembleAgent`, but the tabular agent counts as an instance of the decorated one.
    """
    kind: Any = default
    make_default = kind.__init__

    @wraps(make_default)
    def make(self: Any, observation_spec: Any, action_spec: Any, **options: Any) -> None:
        arguments = {"observation_spec": observation_spec, "action_spec": action_spec} | options
        if isinstance(options.get("config"), TabularConfig) or options.get("likelihood") is not None:
            self.__class__ = _tabular_class(self.__class__, kind)
            TabularSMCDQN.__init__(self, **arguments)
        else:
            subclass_attributes = set(vars(self))
            make_default(self, **arguments)
            self._made_from = arguments, vars(self).keys() - subclass_attributes

    @wraps(TabularSMCDQN.adopt_config)
    def adopt_config(self: Any, config: TabularConfig) -> None:
        if not self._steps:
            arguments, attributes = self._made_from
            successor = TabularSMCDQN(**arguments | {"config": config})
            for name in "_made_from", *attributes:
                delattr(self, name)
            self.__class__ = _tabular_class(self.__class__, kind)
            vars(self).update(vars(successor))

    kind.__init__, kind.adopt_config = make, adopt_config
    kind.register(TabularSMCDQN)
    return default


@cache
def _tabular_class(own: Any, default: Any) -> Any:
    """A user's subclass keeps its methods, and their `super()` leads to the tabular agent's."""
    if own is default:
        return TabularSMCDQN
    if TabularSMCDQN in own.__mro__:
        return own
    left_out = set(default.__mro__) - set(TabularSMCDQN.__mro__)

    def mro(cls: type) -> list[type]:
        return [each for each in type.mro(cls) if each not in left_out]

    metaclass = type("WithoutDefault", (type(own),), {"mro": mro})
    return metaclass(own.__name__, (own, TabularSMCDQN), {"__module__": own.__module__})
