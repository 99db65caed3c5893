import pytest

from dpcloak.local import Device


@pytest.fixture
def device(tmp_path):
    """With a budget that tests need not think about."""
    return Device.create(tmp_path / "device", total_epsilon=10**6, max_epsilon=20)
