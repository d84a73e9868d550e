"""The examples in the docstrings that writers of ops and sources read."""

import doctest

import pytest

from jaxdata.imaging import decode, window


@pytest.mark.parametrize("module", [decode, window])
def test_the_examples_give_what_they_show(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
