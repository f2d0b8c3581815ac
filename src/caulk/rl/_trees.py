"""Dicts and tuples of arrays, as observations, actions and recurrent states are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def each(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Applies `function` to the arrays at each place in trees of the same form. None stays None."""
    if type(tree) is np.ndarray:
        return function(tree, *others)
    if isinstance(tree, Mapping):
        return {key: each(function, part, *(other[key] for other in others)) for key, part in tree.items()}
    if isinstance(tree, tuple):
        parts = [each(function, *same) for same in zip(tree, *others, strict=True)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)
    return None if tree is None else function(tree, *others)


def is_tree(value: Any) -> bool:
    return value is None or isinstance(value, Mapping | tuple)
