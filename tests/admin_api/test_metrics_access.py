from tests.support.accounts import request
from tests.support.metrics import Scrape

TOKEN = "the-scrapers-token"
KEYS = {"KEEPQ_ADMIN_ACCESS_KEY_ID": "admin", "KEEPQ_ADMIN_SECRET_ACCESS_KEY": "a-long-secret" * 3}


def status(server, path, authorization):
    return request(server, None, "keepq", "GET", path, headers={"Authorization": authorization})[0]


def test_the_token_opens_metrics_and_nothing_else(serve):
    server = serve("--ephemeral", env=KEYS | {"KEEPQ_METRICS_TOKEN": TOKEN + "\n"})

    assert Scrape(server.url, {"Authorization": f"Bearer {TOKEN}"}).value("keepq_store_up") == 1
    for wrong in ("Bearer", f"Bearer {TOKEN}x", "Bearer é"):
        assert status(server, "/_keepq/metrics", wrong) == 403
    for path in ("/_keepq/api/access-keys", "/?Action=ListQueues", "/2015-03-31/functions"):
        assert status(server, path, f"Bearer {TOKEN}") in (400, 403)
    assert "KEEPQ_METRICS_TOKEN" not in server.log()
    assert TOKEN not in server.log()


def test_workers_on_one_port_keep_their_counters_apart(serve, database_url):
    server = serve("--database", database_url, "--workers", "2")
    server.client().create_queue(QueueName="q")
    samples = [sample for _ in range(30) for sample in Scrape(server.url).samples]

    def workers(name):
        return {sample.labels.get("worker") for sample in samples if sample.name == name}

    assert len(workers("keepq_store_up")) == 2
    assert workers("keepq_queue_messages_ready") == {None}


def test_no_bearer_gets_in_where_no_token_is_set(start_server):
    server = start_server(admin_key=tuple(KEYS.values()))
    assert {status(server, "/_keepq/metrics", each) for each in ("Bearer", "Bearer None")} == {403}


def test_without_keys_a_browser_may_open_metrics_but_another_site_may_not(server):
    def opened_from(site):
        headers = {"Sec-Fetch-Site": site}
        return request(server, None, "keepq", "GET", "/_keepq/metrics", headers=headers)[0]

    assert (opened_from("none"), opened_from("cross-site")) == (200, 403)
