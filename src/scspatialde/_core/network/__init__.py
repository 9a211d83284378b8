"""Cutting sections into nodes, and linking alike nodes across sections."""
