"""Which options each builder takes, their defaults and their checks."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, get_args

import numpy as np

from .._core.coexpression.builders import Measure, Method, Settings, Space
from .._core.coexpression.cells import Normalize
from .._core.coexpression.wgcna import NetworkType, Output
from .._data.options import Variant, check_count, check_variant, suggest

_ALL = ("normalize", "target_sum", "pool_sections")
_WGCNA = (*_ALL, "correlation", "output", "network_type", "power")
OPTIONS = {
    "smoothie": (*_ALL, "bandwidth", "min_neighbors", "grid"),
    "wgcna": _WGCNA,
    "hdwgcna": (*_WGCNA, "cluster_key", "metacell_space", "metacell_size", "max_shared", "max_metacells"),
    "spacex": (*_ALL, "bandwidth", "cluster_key", "n_factors", "cluster_networks"),
}
#: The BSNMani paper's settings, where they are not the defaults.
PUBLISHED: dict[str, dict[str, Any]] = {
    "smoothie": {"normalize": "total", "target_sum": 1e3, "bandwidth": 40.0, "min_neighbors": 40},
    "wgcna": {"normalize": "total", "target_sum": 1e4, "output": "fisher"},
    "hdwgcna": {"normalize": "total", "target_sum": 1e4, "output": "tom", "metacell_space": "pca"},
    "spacex": {"normalize": "total", "target_sum": 1e4},
}
CHOICES = {
    "method": Method,
    "normalize": Normalize,
    "correlation": Measure,
    "output": Output,
    "network_type": NetworkType,
    "metacell_space": Space,
}
POWERED = ("adjacency", "tom")


def resolve_settings(method: Method, variant: Variant, options: Mapping[str, Any]) -> Settings:
    """Check the options that are not None, and fill in the others."""
    check_variant(variant)
    _checked("method", method)
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in OPTIONS[method]:
            takers = " or ".join(repr(other) for other, names in OPTIONS.items() if name in names)
            raise ValueError(f"`{name}` does not apply to `method={method!r}`. Leave it out, or use {takers}.")
    given = {name: _checked(name, value) for name, value in given.items()}

    defaults: dict[str, Any] = PUBLISHED[method] | {"pool_sections": True} if variant == "published" else {}
    if method == "hdwgcna":
        defaults["network_type"] = "signed"
    if "metacell_size" in given:
        defaults["max_shared"] = 2 * given["metacell_size"] // 5
    settings = Settings(method, variant == "published", **defaults | given)

    for name in ("network_type", "power"):
        if name in given and settings.output not in POWERED:
            raise ValueError(f"`{name}` does not apply to `output={settings.output!r}`. Pass `output` in {POWERED}.")
    if "target_sum" in given and settings.normalize not in (None, "total"):
        raise ValueError(f"`target_sum` does not apply to `normalize={settings.normalize!r}`. Leave one of them out.")
    if settings.cluster_networks and settings.cluster_key is None:
        raise ValueError(
            "`cluster_networks` needs clusters. Pass a column of `obs`, such as cell type, as `cluster_key`."
        )
    if settings.metacell_size < 2 or settings.max_shared >= settings.metacell_size:
        raise ValueError("`metacell_size` must be at least 2, and more than `max_shared`.")
    return settings


def recorded_options(settings: Settings) -> dict[str, Any]:
    """Return the options that apply. Passing them again builds a new cohort in the same way."""
    unused = () if settings.output in POWERED else ("network_type", "power")
    return {name: getattr(settings, name) for name in OPTIONS[settings.method] if name not in unused}


def _checked(name: str, value: Any) -> Any:
    """Return an option as a plain Python value."""
    if name in CHOICES:
        if not isinstance(value, str) or value not in get_args(CHOICES[name]):
            raise ValueError(f"Unknown `{name}` {value!r}. {suggest(value, get_args(CHOICES[name]))}")
        return str(value)
    if name in ("target_sum", "bandwidth", "power"):
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"`{name}` must be a positive number, not {value!r}. Leave it out to have it chosen.")
        return float(value)
    if name in ("pool_sections", "grid", "cluster_networks"):
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"`{name}` must be True or False, not {value!r}.")
        return bool(value)
    if name == "cluster_key":
        return value
    if (name, value) != ("max_shared", 0):
        check_count(value, name)
    return int(value)
