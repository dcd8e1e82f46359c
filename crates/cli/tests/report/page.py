"""page.py CHECK FILE: opens a report in Chromium, and uses it as a person would."""

import itertools
import os
import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright


def read_out(page, section, *keys):
    page.locator(f"#{section} canvas").focus()
    for key in keys:
        page.keyboard.press(key)
    return page.locator("#tooltip")


def picture(page, section):
    return page.locator(f"#{section} canvas").evaluate("canvas => canvas.toDataURL()")


def box_of(page, section):
    canvas = page.locator(f"#{section} canvas")
    canvas.scroll_into_view_if_needed()
    return canvas.bounding_box()


def shares(page, section, line):
    """How much of one line of a timeline each colour covers."""
    script = """(canvas, line) => {
        const pen = canvas.getContext("2d"), shares = {};
        const pixels = pen.getImageData(130, line * 22 + 1, canvas.width - 130, 1).data;
        for (const name of ["work", "waiting", "transfer"]) {
            const wanted = [1, 3, 5].map(at => parseInt(colour(name).slice(at, at + 2), 16));
            let found = 0;
            for (let at = 0; at < pixels.length; at += 4)
                found += wanted.every((value, channel) => pixels[at + channel] === value);
            shares[name] = found / (pixels.length / 4);
        }
        return shares;
    }"""
    return page.locator(f"#{section} canvas").evaluate(script, line)


def walk(page, section, line):
    """The tooltips of some slices of one line of a timeline."""
    tooltip = read_out(page, section, "ArrowDown", *["ArrowUp"] * 30, *["ArrowDown"] * line)
    texts = []
    for _ in range(12):
        page.keyboard.press("ArrowRight")
        texts.append(tooltip.text_content())
    return "\n".join(texts)


def slow(page):
    expect(page.locator("h2").first).to_have_text("Findings")
    expect(page.locator(".finding").first).to_contain_text("Rank 5 (node000) is a straggler.")
    expect(read_out(page, "time-per-rank", "ArrowDown", "ArrowDown")).to_contain_text("Rank 1 (")
    expect(read_out(page, "waiting-over-time", "ArrowDown", "ArrowRight")).to_contain_text("waited")
    expect(read_out(page, "messages", "ArrowDown", "ArrowRight")).to_contain_text(
        "From rank 0 to rank 1"
    )
    expect(read_out(page, "bandwidth", "ArrowRight")).to_contain_text("B/s at")
    expect(read_out(page, "steps", "ArrowRight")).to_contain_text("Step 0 took")
    expect(page.locator("#critical-path td").first).to_have_text("5")

    expect(page.locator("#timeline")).to_contain_text("6 of 8 ranks are drawn")
    expect(page.locator("#timeline")).to_contain_text("▶ held the others up")
    late, other = shares(page, "timeline", 0), shares(page, "timeline", 1)
    assert late["work"] > 0.9 and late["waiting"] < 0.02 and other["waiting"] > 0.25, (late, other)
    real, replayed = shares(page, "replay", 2), shares(page, "replay", 9)
    assert real["waiting"] > 0.25 and replayed["waiting"] < 0.1 < replayed["work"], (real, replayed)
    texts = walk(page, "timeline", 1)
    assert re.search(r"peer \d, 4.00 KiB", texts) and "work for" in texts, texts

    page.get_by_role("link", name="Timeline").last.press("Enter")
    expect(page.locator("#timeline canvas")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#tooltip")).to_contain_text("Rank 5: ")
    expect(page.locator("#tooltip")).to_be_in_viewport(ratio=1)
    before = picture(page, "timeline")
    page.keyboard.press("+")
    assert picture(page, "timeline") != before

    first = page.locator("#calls tbody td").first
    for name in "MPI_Allreduce", "MPI_Waitall":
        page.locator("#calls").get_by_role("button", name="Function").press("Enter")
        expect(first).to_have_text(name)
    page.locator("#ranks").get_by_role("button", name="Caused").press("Enter")
    expect(page.locator("#ranks tbody td").first).to_have_text("5")

    light = picture(page, "messages")
    page.emulate_media(color_scheme="dark")
    expect(page.get_by_role("button", name="Light")).to_be_visible()
    assert picture(page, "messages") != light


def pointing(page):
    tooltip = page.locator("#tooltip")
    page.locator(".finding").get_by_role("link", name="Timeline").click()
    expect(page.locator("#timeline canvas")).to_be_in_viewport()
    page.go_back()
    expect(page.locator(".finding")).to_be_in_viewport()

    box = box_of(page, "timeline")
    x, y = box["x"] + box["width"] / 2, box["y"] + 10
    page.mouse.move(x, y)
    expect(tooltip).to_contain_text("Rank 5: ")
    assert abs(tooltip.bounding_box()["x"] - x) < 30 and abs(tooltip.bounding_box()["y"] - y) < 90
    page.mouse.move(x, box["y"] + box["height"] - 5)
    expect(tooltip).to_be_empty()

    def view():
        return page.locator("#timeline canvas").evaluate(
            """(canvas, [from, to]) => String(canvas.getContext("2d")
                .getImageData(from, canvas.height - 18, to - from, 18).data)""",
            [130, 260],
        ), page.locator("#timeline canvas").evaluate(
            """canvas => String(canvas.getContext("2d")
                .getImageData(canvas.width - 90, canvas.height - 18, 90, 18).data)"""
        )

    start, span = view()
    with page.expect_console_message(lambda message: message.text == "wheel"):
        page.evaluate("addEventListener('wheel', () => console.debug('wheel'), {once: true})")
        page.mouse.wheel(60, 2)
    assert view()[0] != start and view()[1] == span, "a sideways swipe must pan, and not zoom"

    page.get_by_role("button", name="Zoom in").first.click()
    box = box_of(page, "timeline")
    page.mouse.move(x, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(x - 20, box["y"] - 40)
    outside = view()
    page.mouse.move(x - 90, box["y"] - 40)
    assert view() != outside, "a drag must go on beyond the canvas"
    page.mouse.up()

    page.mouse.move(x, box["y"] + 10)
    top = page.evaluate("scrollY")
    page.mouse.wheel(0, 200)
    page.wait_for_function("top => scrollY > top", arg=top)

    box = box_of(page, "time-per-rank")
    page.touchscreen.tap(box["x"] + 200, box["y"] + 22 * 3 + 10)
    expect(tooltip).to_contain_text("Rank 3 (")


def large(page):
    expect(page.locator(".finding").first).to_contain_text("Rank 1365 ")
    expect(page.locator("#ranks tbody td").first).to_have_text("1365")
    readout = read_out(page, "time-per-rank", *"++++", "ArrowDown", *["ArrowDown"] * 8)
    expect(readout).to_contain_text("Rank 1365 (")

    box = box_of(page, "waiting-over-time")
    x, tall = box["x"] + 200, box["height"] - 20
    for share in 0.75, 0.5, 0.5, 0.5:
        page.mouse.click(x, box["y"] + tall * share)
    rank = int(re.match(r"Rank (\d+)", readout.text_content())[1])
    assert abs(rank - 3072) < 64, rank


def stuck(page):
    expect(page.locator(".card").first).to_contain_text("rank 2 (node000) never entered")
    expect(page.locator(".node.culprit strong")).to_have_text("Rank 2 (to blame)")
    expect(page.locator(".node:not(.culprit)").first).to_contain_text("waiting for")
    assert page.locator(".graph path").get_attribute("d").startswith("M")
    expect(read_out(page, "waiting-over-time", *["ArrowRight"] * 40)).to_contain_text("waited 100%")
    assert (
        "had not returned after"
        in walk(page, "timeline", 1)
        + read_out(page, "timeline", *["ArrowRight"] * 200).text_content()
    )

    page.set_viewport_size({"width": 360, "height": 700})
    boxes = [node.bounding_box() for node in page.locator(".node").all()]
    for above, below in itertools.pairwise(boxes):
        assert above["y"] + above["height"] < below["y"], boxes
    page.wait_for_function("document.documentElement.scrollWidth <= 360")


def pipeline(page):
    expect(read_out(page, "replicas", *["ArrowRight"] * 3)).to_contain_text(
        "pipeline stage 3\nRank 2"
    )
    expect(page.locator("#nccl-on-the-gpu")).to_contain_text("ncclRecv")
    costliest = page.locator("#calls tbody tr").first.locator("td")
    expect(costliest.first).to_have_text(re.compile("ncclRecv|ncclSend"))
    assert float(costliest.nth(2).text_content().rstrip("%")) > 10
    texts = walk(page, "timeline", 1)
    assert "ncclSend" in texts and "ncclRecv" in texts and "peer 3, 1.00 MiB" in texts, texts


def real(page):
    expect(page.locator("#causes tbody tr")).to_have_count(2)
    box = box_of(page, "flame-graph")
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 19 * 3.5)
    expect(page.locator("#tooltip")).to_contain_text("relax")


def hostile(page):
    expect(page.locator("body")).not_to_contain_text("1 host")
    for section in "regions", "kernels":
        expect(page.locator(f"#{section} tbody")).to_contain_text("</script><img src=x")
    assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 900}, has_touch=True), []
    address = Path(sys.argv[2]).resolve().as_uri()
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: message.type != "error" or trouble.append(message))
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
