"""What runs computed in formats 1 and 2, where that has since been corrected."""

from typing import Any

RULES: dict[str, Any] = {}
