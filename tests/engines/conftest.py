import pytest
from harness import servers
from harness.sites import SparkSite


@pytest.fixture(scope="session")
def spark():
    """Its clock is not on UTC, which must not matter."""
    servers.require_java()
    return SparkSite("local[2]", servers.SMALL_SPARK | {"spark.sql.session.timeZone": "America/Sao_Paulo"})


@pytest.fixture(
    scope="session",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("postgres", "spark")],
)
def site(request):
    return request.getfixturevalue(request.param)
