"""Tests MAPO's memory claim on this machine."""

from .measuring import profile

__all__ = ["profile"]
