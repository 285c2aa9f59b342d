import pytest

from support.clusters import open_site


@pytest.fixture
def site(request):
    """A fake PBS, which really runs its jobs, unless the test names schedulers with `on`."""
    with open_site(getattr(request, "param", "pbs")) as opened:
        yield opened
