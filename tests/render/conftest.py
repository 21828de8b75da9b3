import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def browse():
    """Opens a file in Chromium. The test fails if a script does, or if the page asks for more."""
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    faults = []

    def open_page(path):
        page = browser.new_page(viewport=dict(width=700, height=1000), offline=True)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda r: r.url.startswith("http") and faults.append(r.url))
        page.goto(path.as_uri())
        return page

    with sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield open_page
        browser.close()
    assert not faults
