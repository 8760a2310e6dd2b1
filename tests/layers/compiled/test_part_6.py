import pytest

from tests.layers.compiled import table


@pytest.mark.parametrize("name", table.part(6))
def test_a_layer(name, request):
    table.check(name, request)
