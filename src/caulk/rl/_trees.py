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
        if any(len(other) != len(tree) for other in others):
            raise KeyError(*({key for other in others for key in other} ^ set(tree)))
        return {key: each(function, part, *(other[key] for other in others)) for key, part in tree.items()}
    if isinstance(tree, tuple):
        parts = [each(function, *same) for same in zip(tree, *others, strict=True)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)
    return None if tree is None else function(tree, *others)


def with_named_members(tree: Any) -> Any:
    """Each tuple becomes a dict, with the keys "0", "1" and so on."""
    if isinstance(tree, tuple):
        tree = {str(index): part for index, part in enumerate(tree)}
    return {key: with_named_members(part) for key, part in tree.items()} if isinstance(tree, Mapping) else tree


def is_tree(value: Any) -> bool:
    return value is None or isinstance(value, Mapping | tuple)
