from playwright.sync_api import expect

from keepq.console.flow_layout import Edge, Node, draw, flows_of
from tests.console.handlers import failing_config
from tests.support.routing import Site


def flows(*pairs, keys="abcde"):
    nodes = [Node(key, "Queue", key, "", "blue", "") for key in keys]
    return flows_of(nodes, [Edge(source, target, "") for source, target in pairs])


def corners(flow):
    return {node.key: (x, y) for node, x, y in draw(flow).boxes}


def test_the_map_joins_a_queue_to_its_function_and_dead_letters(
    start_server, open_console, tmp_path
):
    page = open_console(start_server(config=failing_config(tmp_path)))
    page.goto("map")
    expect(page.locator(".node .name")).to_have_text(["orders", "ship", "orders-dead"])
    expect(page.locator(".edge text")).to_have_text(["batches of 10", "after 1 try"])
    expect(page.get_by_text("connected to nothing: 1")).to_be_visible()
    page.get_by_role("link", name="Function ship").click()
    expect(page.get_by_role("heading", name="ship")).to_be_visible()


def test_a_node_stands_right_of_all_that_feed_it():
    [flow] = flows("ab", "bc", "ac", "dc", "ae")
    found = corners(flow)
    assert all(found[edge.source][0] < found[edge.target][0] for edge in flow.edges)
    assert len(set(found.values())) == 5


def test_cycles_are_drawn_and_edges_to_unseen_nodes_are_not():
    ring, loop = flows("ab", "ba", "cc", "dz")
    assert len(set(corners(ring).values())) == 2 and len(draw(ring).arrows) == 2
    assert list(corners(loop)) == ["c"]


def test_the_map_shows_topics_buses_and_their_broken_routes(server, page):
    site = Site(server)
    site.sns.publish(TopicArn=site.topic("news", site.queue("mail"), "gone"), Message="hello")
    site.rule("placed", "mail", dead_letter=site.queue("dead"))
    page.goto("map")
    expect(page.locator(".node", has_text="Topic")).to_contain_text("1 dropped")
    expect(page.locator(".node", has_text="gone")).to_contain_text("missing")
    expect(page.locator(".node", has_text="Event bus")).to_contain_text("1 route")
    assert "/discarded/topic/" in page.locator(".node", has_text="Topic").get_attribute("href")
    for label in ("placed", "undeliverable"):
        expect(page.locator(".edge text", has_text=label)).to_be_visible()


def test_the_map_shows_functions_topics_and_buses_as_targets(start_server, open_console, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text("""
        [functions.ship]
        command = ["true"]
        [topics.news]
        subscriptions = [{ function = "ship" }]
        [buses.shop.rules.all]
        pattern = { source = ["shop"] }
        targets = [{ topic = "news" }, { bus = "default" }]
    """)
    page = open_console(start_server(config=config))
    page.goto("map")
    expect(page.locator(".edge")).to_have_count(3)
    assert set(page.locator(".node .name").all_text_contents()) == {
        "shop",
        "default",
        "news",
        "ship",
    }


_BOXES_CROSSED = """() => [...document.querySelectorAll(".edge path")].flatMap((path) => {
  const points = Array.from({ length: path.getTotalLength() / 4 }, (_, step) =>
    path.getPointAtLength(step * 4).matrixTransform(path.getScreenCTM()));
  return [...document.querySelectorAll(".node")].filter((node) => {
    const box = node.querySelector("rect").getBoundingClientRect();
    return points.some(({ x, y }) =>
      x > box.left + 2 && x < box.right - 2 && y > box.top && y < box.bottom);
  }).map((node) => node.textContent);
})"""


def test_no_line_passes_behind_a_box_and_names_are_whole(start_server, open_console, tmp_path):
    names = [f"customer-notifications-for-orders-{each}" for each in ("eu", "us")]
    queues = ["welcome", "resets", *names]
    config = tmp_path / "keepq.toml"
    config.write_text(
        '[functions.mailer]\ncommand = ["true"]\n'
        '[topics.news]\nsubscriptions = [{ queue = "welcome" }, { function = "mailer" }]\n'
        + "".join(
            f'[queues.{q}]\n[[mappings]]\nqueue = "{q}"\nfunction = "mailer"\n' for q in queues
        )
    )
    page = open_console(start_server(config=config))
    page.goto("map")
    assert set(page.locator(".node .name").all_text_contents()) == {"mailer", "news", *queues}
    assert page.evaluate(_BOXES_CROSSED) == []
