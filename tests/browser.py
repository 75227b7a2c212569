"""A real, headless Chromium for the tests of pages."""

import os
import shutil
from contextlib import contextmanager

import pytest

PHONE, DESK = {"width": 360, "height": 700}, {"width": 1100, "height": 800}
# What lies outside its chart, or past the side of the screen.
CLIPPED = """() => [...document.querySelectorAll("svg text, td, th, #figures b")].filter((node) => {
    const own = node.getBoundingClientRect();
    const room = (node.closest("svg") ?? document.documentElement).getBoundingClientRect();
    return own.width && (own.left < room.left || own.right > room.right + 0.5);
}).map((node) => node.textContent)"""
# Without these, Chromium calls home as it starts.
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def browser_page(**options):
    """A blank page, with `requested` (every address it asks for) and `problems` (its errors).

    Without `chromium` on PATH the test is skipped, unless BAYESTREAM_REQUIRE_BROWSER is set.
    """
    chromium = shutil.which("chromium")
    if chromium is None:
        give_up = pytest.fail if "BAYESTREAM_REQUIRE_BROWSER" in os.environ else pytest.skip
        give_up("There is no chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        try:
            page = browser.new_page(**options)
            page.requested, page.problems = [], []
            page.on("request", lambda request: page.requested.append(request.url))
            page.on("pageerror", lambda error: page.problems.append(str(error)))
            page.on(
                "console",
                lambda message: message.type == "error" and page.problems.append(message.text),
            )
            yield page
        finally:
            browser.close()
