"""Type aliases for arrays and devices."""

from typing import TYPE_CHECKING, Any

import chex

# `chex.Array` also takes NumPy's scalars, which have no axes to index.
Array = chex.ArrayDevice | chex.ArrayNumpy
if TYPE_CHECKING:  # JAX ships no stub for its device class.
    Device = Any
else:
    Device = chex.Device
