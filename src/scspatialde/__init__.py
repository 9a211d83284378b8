"""Compare conditions and patients in spatial and single-cell omics."""

from . import datasets, get, pl, pp, tl

__all__ = ["datasets", "get", "pl", "pp", "tl"]
