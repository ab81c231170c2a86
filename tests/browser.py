"""Fixtures that open pages in Chromium. A conftest.py imports them."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def open_page(browser):
    """Opens a URL. A request outside it, a script error or a console message fails the test."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))

    def open_page(url):
        def check_request(request):
            if not request.url.removeprefix("blob:").startswith(url):
                problems.append(request.url)

        page.on("request", check_request)
        page.goto(url)
        return page

    yield open_page
    page.close()
    assert not problems
