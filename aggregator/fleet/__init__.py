"""A fleet's credentials, certificates and smart plugs."""

from .folder import Fleet, init

__all__ = ["Fleet", "init"]
