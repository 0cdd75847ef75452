"""The bytes that a method must keep, at four bytes a number."""

FLOAT_BYTES = 4


def sums_bytes(features: int, classes: int) -> int:
    """Counts what `lda` keeps: half of a symmetric matrix, and each class's mean and count."""
    return FLOAT_BYTES * (features * (features + 1) // 2 + (features + 1) * classes)
