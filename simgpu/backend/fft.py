"""The optional FFT capability of a backend."""

from __future__ import annotations

from typing import Protocol


class FFT(Protocol):
    """Plans and enqueues transforms."""
