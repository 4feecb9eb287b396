"""An operator's first hour, in Chromium against a real `ratchet serve`."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.commands import ratchet
from tests.support.shop import SKILL, SKILL_PATH, TOOLS, Shop, conversation

pytestmark = pytest.mark.browser


def run_agent(proxy, task):
    def reply(body):
        request = body | {"model": "acme-large", "tools": TOOLS, "max_tokens": 100}
        answer = httpx.post(f"{proxy}/v1/chat/completions", json=request, trust_env=False, timeout=60)
        return answer.json()["choices"][0]["message"]

    conversation(task, reply=reply)


def press(page, name, *, confirm=False):
    page.get_by_role("button", name=name).click()
    if confirm:
        page.get_by_role("dialog").get_by_role("button", name=name).click()


def test_from_the_first_call_to_an_approved_edit(project, upstream, browser):
    shop = Shop(project, upstream, "\n[guard]\nquiet_s = 0.1\n")
    ratchet(project, "init", "--guard")
    server, page = project.serve(RATCHET_JUDGES="off"), browser.page()
    skill = project.root / SKILL_PATH

    page.goto(server.dashboard)
    expect(page.locator("#start .copyable code")).to_have_text(f"{server.url}/v1")
    expect(page.locator("#start")).to_contain_text("Waiting for the first call")
    run_agent(server.url, "Order A10 arrived broken.")
    expect(page.locator("#start")).to_contain_text("The first call has arrived")
    expect(page.locator("#uncovered .chip")).to_have_text("refunds")

    page.get_by_role("link", name="Open the latest run").click()
    expect(page.locator(".turn .money")).to_have_count(3)
    press(page, "Bless this run")
    expect(page.get_by_role("link", name="Open its golden")).to_be_visible()

    page.get_by_role("link", name="Verdicts").click()
    upstream.open.clear()
    shop.edit("amount of 40", "amount of 400")
    page.get_by_role("link", name="Edit to refunds").click()
    expect(page.locator(".hero-word")).to_have_text("Checking")
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.locator(".diff summary").press("Enter")
    page.evaluate("window.neverReloaded = true")
    upstream.open.set()
    expect(page.locator(".hero-word")).to_have_text("BLOCK")
    assert page.evaluate("window.neverReloaded")
    assert page.title().startswith("BLOCK")
    # What the reader had closed and focused is as they left it.
    expect(page.locator(".diff:not([open]) summary")).to_be_focused()
    expect(page.locator(".tally").first).to_contain_text("Old skill 0 of", use_inner_text=True)
    assert skill.read_text() == SKILL

    page.get_by_role("link", name="Compare").click()
    difference = page.locator("#difference")
    expect(difference).to_be_focused()
    expect(difference).to_be_in_viewport()
    expect(difference.locator("del")).to_have_text("40")
    expect(difference.locator("ins")).to_have_text("400")

    page.get_by_role("link", name="BLOCK: Edit to refunds").click()
    press(page, "Approve")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert skill.read_text() == SKILL
    press(page, "Approve", confirm=True)
    expect(page.locator("#standing .badge")).to_have_text("merged")
    assert "amount of 400" in skill.read_text()

    press(page, "Roll back", confirm=True)
    expect(page.locator("#standing .badge")).to_have_text("rolled back")
    assert skill.read_text() == SKILL
