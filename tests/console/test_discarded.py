import re

from playwright.sync_api import expect

from tests.console.queues import account, confirm, fill, path
from tests.support.accounts import ADMIN_KEY, Key, allow, arn
from tests.support.console import Visitor
from tests.support.routing import Site


def test_the_first_page_leads_to_a_replay_of_one_cause(server, page):
    site = Site(server)
    topic = site.topic("news", "late", "gone")
    site.sns.publish(TopicArn=topic, Message="<b>hello</b>")
    site.queue("late")
    page.goto("")
    page.locator("#discarded .alarm", has_text="news").click()
    expect(page.locator("#found")).to_have_text("2 messages")
    page.locator("#causes tr", has_text="for late").get_by_role("link").click()
    expect(page.locator(".messages tbody tr")).to_contain_text(["<b>hello</b>"])
    page.get_by_role("button", name="Redrive all 1 found").click()
    assert confirm(page) == "Redrive 1 message discarded by news to where each was meant to go?"
    assert "Redrove 1 message" in account(page)
    assert site.bodies("late") == ["<b>hello</b>"]


def test_a_queue_and_a_missing_bus_list_what_they_dropped(server, page):
    site = Site(server)
    fill(site.sqs, site.queue("jobs", MessageRetentionPeriod="600"), ["pear", "plum"])
    site.put("partner/typo")
    server.advance(600)
    page.goto(path("jobs"))
    page.get_by_label("This queue").get_by_role("link", name="Discarded").click()
    page.get_by_label("Text").fill("plum")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#found")).to_have_text("Found 1 in 2 messages")
    page.get_by_role("button", name="Redrive all 1 found").click()
    confirm(page)
    account(page)
    assert site.bodies("jobs") == ["plum"]

    page.goto("discarded")
    page.get_by_role("link", name="partner/typo").click()
    page.locator(".messages tbody a").click()
    expect(page.locator(".properties")).to_contain_text("the bus does not exist")
    page.get_by_role("button", name="Delete it").click()
    confirm(page)
    assert "Deleted 1 message" in account(page)


def test_deleting_all_spares_those_discarded_after_the_page_was_loaded(server, page):
    site = Site(server)
    topic = site.topic("news", "gone")
    site.sns.publish(TopicArn=topic, Message="shown")
    page.goto("discarded/topic/000000000000/us-east-1/news/messages")
    expect(page.locator("#chosen")).to_have_attribute("data-fields", re.compile("found="))
    site.sns.publish(TopicArn=topic, Message="later")
    page.get_by_role("button", name="Delete all 1").click()
    confirm(page)
    assert "Deleted 1 message" in account(page)


def test_a_key_sees_only_those_of_the_queues_that_it_may_read(start_server):
    server = start_server(admin_key=ADMIN_KEY)
    site = Site(server)
    topic = site.topic("news", site.queue("mine"), site.queue("theirs"), "gone")
    site.sns.publish(TopicArn=topic, Message="confidential")
    source = "discarded/topic/000000000000/us-east-1/news"

    reader = Visitor(server, Key(server, allow("sqs:ReceiveMessage", Resource=arn("mine"))).pair)
    assert reader.get(f"{source}/matches").text.count("confidential") == 1
    for listed in (reader.get("discarded").text, reader.get(f"{source}/messages").text):
        assert "for mine" in listed
        assert "theirs" not in listed
    assert reader.post(f"{source}/delete-messages").status == 403

    sender = Visitor(server, Key(server, allow("sqs:SendMessage")).pair)
    assert sender.get(f"{source}/matches").status == 403
    assert "news" not in sender.get("").text
