from keepq.testing import Server

PRODUCTION = """
[server]
host = "192.0.2.1"
database = "postgresql://db.invalid/keepq"
public_url = "https://queues.invalid"
tls_cert = "absent.pem"
tls_key = "absent.key"
master_key_file = "absent-master.key"

[queues.orders]
"""


def test_production_file_gives_its_queues_and_nothing_of_its_deployment(tmp_path):
    (tmp_path / "keepq.toml").write_text(PRODUCTION)
    with Server(config=tmp_path / "keepq.toml") as server:
        url = server.client("sqs").get_queue_url(QueueName="orders")["QueueUrl"]
        assert url == f"http://127.0.0.1:{server.port}/000000000000/orders"
