"""The operations that tracing knows, by the names of JAX's primitives.

Whatever is not listed here is unknown, and nothing is assumed about it.
"""

from adn_jax.layers.watching import EXPOSED

# fmt: off
# These only call another jaxpr, whose steps then take their place.
CALLS = {"jit", "closed_call", "checkpoint", "remat2"}
# These functions of JAX's count as one step each, since they hold a custom gradient or a switch.
ACTIVATIONS = {"relu", "relu6", "logaddexp", "hard_tanh", "sparse_plus", "soft_sign", "squareplus"}
# Newer versions of JAX give these a gradient of their own, which is that of their steps.
PLAIN_FUNCTIONS = {"_softmax", "_logsumexp_impl"}
MARKED = {EXPOSED, "inputs", "gate", "winners"}
SAME_VALUES = {"convert_element_type", "reshape", "broadcast_in_dim", "squeeze", "copy"}
PRODUCTS = {"dot_general", "conv_general_dilated"}
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}

# These act on each unit by itself, and give zero where all their operands are zero.
KEEPING_ZERO = {
    "add", "sub", "max", "min", "select_n", "neg", "abs", "sign", "square", "sqrt", "tanh", "sin",
    "erf", "expm1", "log1p", "convert_element_type", "copy", "stop_gradient", "name", "relu",
}
# These act on each unit by itself too, but may turn zero into something else.
CHANGING_ZERO = COMPARISONS | (ACTIVATIONS - KEEPING_ZERO) | {
    "exp", "log", "logistic", "rsqrt", "pow", "cos", "erfc", "clamp", "floor", "ceil", "round",
    "and", "or", "not",
}
# These move, pick or add up values.
_MIXING = {
    "transpose", "rev", "slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter",
    "scatter-add", "concatenate", "stack", "unstack", "split", "tile", "pad", "sort", "top_k",
    "cumsum", "reduce_sum", "reduce_max", "reduce_min", "reduce_prod", "reduce_window_sum",
    "reduce_window_max", "reduce_window_min", "sharding_constraint",
}
# A tiny change of an operand can change the results of these by a whole step.
JUMPING = COMPARISONS | {
    "sign", "floor", "ceil", "round", "argmax", "argmin", "and", "or", "not", "reduce_and",
    "reduce_or",
}
KNOWN = MARKED | SAME_VALUES | PRODUCTS | KEEPING_ZERO | CHANGING_ZERO | _MIXING | JUMPING | {
    "mul", "div", "integer_pow", "is_finite",
}
# fmt: on
