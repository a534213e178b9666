import pytest

# So that a failed check shows its values, as it does in a test's own file.
pytest.register_assert_rewrite("tests.lab.journeys.company")
