import pytest

from support.clusters import open_site


@pytest.fixture
def site(request):
    """Parametrize it, indirectly, with the names of schedulers."""
    with open_site(request.param) as opened:
        yield opened
