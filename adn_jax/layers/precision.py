"""The precision of matrix products."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Computes matrix products in float32, unless the caller has chosen a precision.

    By default a TPU rounds them to bfloat16 and a recent GPU to TF32, which changes who wins.
    """
    with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest"):  # pyright: ignore[reportAttributeAccessIssue]
        yield
