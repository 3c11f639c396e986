import pytest

from tests.corpora import short_dan, without_forks


@pytest.fixture(autouse=True)
def quick_prepare():
    with short_dan(), without_forks():
        yield
