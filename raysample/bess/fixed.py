"""Options that cannot be set again once something has been derived from them."""

from typing import Any


class FixedOptions:
    """A sampler's sizes, its state and its workers' copies would not follow a later change."""

    _fixed_options: frozenset[str] = frozenset()

    def fix_options(self, *names: str) -> None:
        """From now on, setting one of these attributes is an `AttributeError`."""
        self._fixed_options |= set(names)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed_options:
            raise AttributeError(
                f"'{name}' of a {type(self).__name__} cannot be changed any more: make a new one"
            )
        super().__setattr__(name, value)
