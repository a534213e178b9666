import pytest

from tests.pages import Reader


@pytest.fixture
def read():
    """Opens a page. By the end of the test, all of its commands must have run and shown what it says."""
    readers = []
    yield (
        lambda page, lab, **variables: readers.append(Reader(page, lab.directory, **variables)) or readers[-1]
    )
    assert [line for reader in readers for line in reader.unseen] == []
    assert [block.text for reader in readers for block in reader.left] == []
