import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A model that must be exported is skipped where torch is not installed."""
    report = yield
    error = call.excinfo and call.excinfo.value
    missing = isinstance(error, ImportError) and error.name in ("torch", "transformers")
    if missing and item.get_closest_marker("models"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), 0, f"exporting the model needs {error.name}")
    return report
