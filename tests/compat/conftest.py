import pytest

from tests.lab.versions import NEW, RELEASES, Version


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def old(request) -> Version:
    assert (request.param.tree / "built").exists(), "run `make test-compat`, which builds it"
    return request.param


@pytest.fixture(params=["old then new", "new then old"])
def pair(request, old) -> tuple[Version, Version]:
    return (old, NEW) if request.param == "old then new" else (NEW, old)
