"""Tests that need other programs skip without them, unless MSML_REQUIRE_SERVICES is set, as it is in CI."""

import os

import pytest


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("MSML_REQUIRE_SERVICES") else pytest.skip)(reason)
