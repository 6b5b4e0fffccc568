import pytest

from tests.report.browser import CHROMIUM, launched


@pytest.fixture(scope="session")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    with launched() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a context's trace, or a saved page. It must raise nothing and fetch nothing."""

    def show(subject, fragment="", **options):
        if hasattr(subject, "trace"):
            subject.trace.save(tmp_path / "trace.html")
            subject = tmp_path / "trace.html"
        browser.open(subject, fragment, **options)
        return browser

    yield show
    assert browser.seen("Runtime.exceptionThrown") == []
    assert browser.seen("Log.entryAdded") == []
    assert {r["request"]["url"][:5] for r in browser.seen("Network.requestWillBeSent")} == {"file:"}
