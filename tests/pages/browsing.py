"""Serving the app, and using it as a person does."""

import threading
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import uvicorn
from playwright.sync_api import expect

from ml_project.app.server import create_app
from tests.support import free_port, wait_for

expect.set_options(timeout=60_000)
LAPTOP, TABLET, PHONE = ({"width": w, "height": h} for w, h in ((1366, 700), (768, 1024), (390, 760)))


@contextmanager
def serving(model, port=None):
    server = uvicorn.Server(uvicorn.Config(create_app(model), port=port or free_port(), log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{server.config.port}"
    finally:
        server.should_exit = True
        thread.join()


def visit(browser, address, viewport=LAPTOP, **options):
    page = browser.new_page(viewport=viewport, **options)
    page.goto(address)
    return page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def upload(page, *files):
    with page.expect_file_chooser() as chooser:
        button(page, "Choose scans").press("Enter")
    chooser.value.set_files(files)


def named(name, file):
    return {"name": name, "mimeType": "image/png", "buffer": Path(file).read_bytes()}


def download(page, name):
    with page.expect_download(timeout=120_000) as waiting:
        button(page, name).click()
    return waiting.value.path()


def table(page):
    return pd.read_csv(download(page, "Download the table"))


def row(page, name):
    return page.locator(".row").filter(has=page.get_by_text(name, exact=True))


def listed(page, count):
    """The names in the list, from its top, once that many scans are scored."""
    expect(page.locator(".row")).to_have_count(count)
    expect(page.locator("#count")).not_to_contain_text("waiting")
    return page.locator(".row .name").all_text_contents()


def type_box(page, box):
    if not page.get_by_label("Left", exact=True).is_visible():
        page.get_by_text("Type a box instead").press("Enter")
    for side, value in zip(["Left", "Top", "Right", "Bottom"], box, strict=True):
        page.get_by_label(side, exact=True).fill(str(value))
    page.keyboard.press("Enter")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
