"""The console of real processes, in a browser."""

import json
from contextlib import contextmanager

import httpx
import pytest

from tests.console.test_access import key, link_in
from tests.console.test_pages import MARKUP, PAGES, rows_of
from tests.contract.test_browser import new_page
from tests.servers import free_port, wait_until
from tests.support import benzene_process

pytestmark = pytest.mark.slow


@contextmanager
def checkout(folder, *options, **variables):
    port = free_port()
    env = {
        "BENZENE_ENVIRONMENT": "Development",
        "BENZENE__HTTP__PORT": str(port),
        "CHECKOUT__TIMEOUT": "3600",
    }

    def answers():
        try:
            return client.get("/benzene/readiness").is_success
        except httpx.TransportError:
            return False

    with (
        benzene_process(
            "run", "samples.checkout", *options, log=folder / "log", env=env | variables, cwd=folder
        ),
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"connection": "close"}, timeout=60
        ) as client,
    ):
        wait_until(answers)
        client.get(f"/benzene/console?key={key()}")
        yield client


async def test_a_message_that_failed_is_found_read_and_replayed(tmp_path):
    with checkout(tmp_path) as client:
        for before, id in enumerate(("1", "2")):
            order = {"id": id, "sku": "tea", "card": "blocked"}
            client.post("/checkouts", json=order, headers={"x-correlation-id": MARKUP})
            wait_until(
                lambda before=before: rows_of(client.get("/benzene/console/dead-letters").text)[before:]
            )
    with checkout(tmp_path, CHECKOUT__BLOCKED_CARDS="[]") as client:
        async with new_page() as page:
            complaints, asked = [], []
            page.on("console", lambda message: complaints.append(message.text))
            page.on("dialog", lambda dialog: complaints.append(dialog.message))
            page.on("request", lambda request: asked.append(request.url))
            await page.goto(link_in((tmp_path / "log").read_text()))
            for name in PAGES:
                if name != "schedules":
                    await page.click(f"nav a[href={name}]")
            await page.get_by_role("link", name="Dead letters").click()
            await page.get_by_role("searchbox").fill("has blocked")
            await page.get_by_role("button", name="Find").click()
            await page.wait_for_url("**find=has*")

            await page.locator("tbody a").nth(1).click()
            assert json.loads(await page.locator("pre").nth(1).inner_text())["id"] == "2"
            await page.get_by_role("cell", name=MARKUP, exact=True).wait_for()
            await page.get_by_role("button", name="Drop").click()
            await page.get_by_text("for good?").wait_for()
            await page.get_by_role("button", name="Drop").click()
            await page.get_by_text("Done for 1 of 1").wait_for()

            await page.locator("tbody a").click()
            assert json.loads(await page.locator("pre").nth(1).inner_text())["id"] == "1"
            await page.get_by_role("button", name="Replay").click()
            await page.get_by_text("Done for 1 of 1").wait_for()
        wait_until(lambda: client.get("/payments").json() == {"1": "charged"})
    assert complaints == [] and all(url.startswith((str(client.base_url), "data:")) for url in asked)


def test_under_workers_the_invocations_are_those_of_all(tmp_path):
    def all_are_shown():
        return len(rows_of(client.get("/benzene/console/invocations?find=payment:list").text)) == 30

    with checkout(tmp_path):  # It makes the tables.
        pass
    with checkout(tmp_path, "--workers=2") as client:
        wait_until(lambda: (tmp_path / "log").read_text().count('"Started"') == 3)
        for _ in range(30):
            client.get("/payments")
        for _ in range(5):
            wait_until(all_are_shown)
