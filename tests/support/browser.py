"""Drive the Chromium that is on PATH."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.prerequisites import skip_or_fail_in_ci

LAPTOP_VIEWPORT = {"width": 1366, "height": 768}
PHONE_VIEWPORT = {"width": 390, "height": 844}

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")

expect.set_options(timeout=30_000)  # the default of 5 s is too short on a loaded machine


@contextmanager
def launch_chromium():
    """Yield a headless browser. Launching is slow, so share it through a module-scoped fixture."""
    executable = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
    if executable is None:
        skip_or_fail_in_ci("there is no Chromium on PATH")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=executable) as browser:
        yield browser


@contextmanager
def open_page(browser, path, viewport=LAPTOP_VIEWPORT):
    """Open `path` in a new offline context. Fail on a script error, a dialog or a web request."""
    errors = []

    def record_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            errors.append(f"requested {request.url}")

    def record_dialog(dialog):
        errors.append(f"opened a dialog: {dialog.message}")
        dialog.dismiss()

    with browser.new_context(viewport=viewport, offline=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", record_dialog)
        page.on("request", record_request)
        page.goto(path.resolve().as_uri())
        yield page
    assert not errors, errors


def download_decisions(page, path):
    """Press Ctrl+S on a review page, save the download to `path`, and return `path`."""
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path)
    return path
