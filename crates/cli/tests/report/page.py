"""page.py CHECK FILE: opens a report in Chromium, and uses it as a person would."""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright


def read_out(page, section, *keys):
    page.locator(f"#{section} canvas").focus()
    for key in keys:
        page.keyboard.press(key)
    return page.locator(f"#{section} .readout")


def picture(page, section):
    return page.locator(f"#{section} canvas").evaluate("canvas => canvas.toDataURL()")


def slow(page):
    expect(page.locator("h2").first).to_have_text("Findings")
    expect(page.locator(".finding").first).to_contain_text("Rank 5 (node000) is a straggler.")
    expect(read_out(page, "time-per-rank", "ArrowDown", "ArrowDown")).to_contain_text("Rank 1 (")
    expect(read_out(page, "waiting-over-time", "ArrowDown", "ArrowRight")).to_contain_text("waited")
    expect(read_out(page, "messages", "ArrowDown", "ArrowRight")).to_contain_text("From 0 to 1: ")
    expect(read_out(page, "bandwidth", "ArrowRight")).to_contain_text("B/s at")

    page.get_by_role("button", name="Timeline").first.press("Enter")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#timeline .readout")).to_contain_text("Rank 5: MPI_")
    before = picture(page, "timeline")
    page.keyboard.press("+")
    assert picture(page, "timeline") != before

    first = page.locator("#calls tbody td").first
    for name in "MPI_Allreduce", "MPI_Waitall":
        page.locator("#calls").get_by_role("button", name="Name").press("Enter")
        expect(first).to_have_text(name)
    expect(page.locator("#ranks tbody td").first).to_have_text("5")

    light = picture(page, "messages")
    page.emulate_media(color_scheme="dark")
    expect(page.get_by_role("button", name="Light")).to_be_visible()
    assert picture(page, "messages") != light


def large(page):
    expect(page.locator(".finding").first).to_contain_text("Rank 1365 ")
    expect(page.locator("#ranks tbody td").first).to_have_text("1365")
    readout = read_out(page, "time-per-rank", *"++++", "ArrowDown", *["ArrowDown"] * 8)
    expect(readout).to_contain_text("Rank 1365 (")


def stuck(page):
    expect(page.locator(".card").first).to_contain_text("rank 2 (node000) never entered")
    expect(page.locator(".node.culprit strong")).to_have_text("Rank 2 (to blame)")
    expect(page.locator(".node:not(.culprit)").first).to_contain_text("waiting for")
    assert page.locator(".graph path").get_attribute("d").startswith("M")


def hostile(page):
    for section in "regions", "kernels":
        expect(page.locator(f"#{section} tbody td").first).to_contain_text("</script><img src=x")
    assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 900}), []
    address = Path(sys.argv[2]).resolve().as_uri()
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda request: request.url == address or trouble.append(request))
    page.goto(address)
    if folder := os.environ.get("RANKSCOPE_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{sys.argv[1]}.png", full_page=True)
    assert not trouble, trouble
    for width in 1, 1200:
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(
            "new Promise(done => requestAnimationFrame(() => setTimeout(done, 0, 1)))"
        )
    globals()[sys.argv[1]](page)
    assert not trouble, trouble
