"""Which target runs a test. pyproject.toml says what the marks mean."""

from typing import Any

import pytest


def long(*values: Any) -> Any:
    """Parameters that only repeat what others show, and so are left to `make test-long`."""
    return pytest.param(*values, marks=pytest.mark.long)
