"""Real Chromium, and what a page did that it should not have."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from .programs import required

expect.set_options(timeout=120_000)  # only there to end a hang
MARKUP = '<img src=x onerror=alert(1)><a href="http://127.0.0.1:1/">[red]x[/red]</a>'


@contextmanager
def open_page(url):
    """The page has `errors`, from its console, and `strays`: its requests to anywhere else."""
    chromium = required(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        page.set_default_timeout(120_000)
        page.errors, page.strays = [], []
        own = (f"{url}/", f"blob:{url}/")
        page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
        page.on("pageerror", lambda error: page.errors.append(error.stack))
        page.on("request", lambda it: it.url.startswith(own) or page.strays.append(it.url))
        page.goto(url)
        yield page


def traces(page, title):
    """What plotly has been given to draw in that chart."""
    chart = page.get_by_role("img", name=f"Chart: {title}", exact=True)
    return chart.evaluate("plot => plot.data ?? []")


def curve(page, title, name):
    return next((t for t in traces(page, title) if t.get("name") == name), {"x": [], "y": []})


def press(page, name):
    """By keyboard. An open dialog's button is meant, if there is one."""
    scope = page.get_by_role("dialog") if page.get_by_role("dialog").count() else page
    button = scope.get_by_role("button", name=name, exact=True)
    expect(button).to_be_enabled()
    button.press("Enter")
