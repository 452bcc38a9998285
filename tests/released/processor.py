"""Gradients round alike only on the same kind of processor, so a digest is recorded with the kind that gave it."""

import platform

from numpy._core._multiarray_umath import __cpu_features__


def processor_kind():
    """The engines and numpy choose their kernels by these features."""
    features = [name for name in ("AVX2", "AVX512F") if __cpu_features__.get(name)]
    return " ".join([platform.system(), platform.machine(), *features])
