"""Measurements. Run each from the repository's root, as `python -m benchmarks.NAME`."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
