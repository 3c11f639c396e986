import pytest

from tests.corpora import short_dan


@pytest.fixture(autouse=True)
def quick_prepare():
    with short_dan():
        yield
