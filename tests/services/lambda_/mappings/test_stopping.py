import threading

from tests.support.mappings import Rig, write_config

WINDOWED = "batch_size = 2\nbatch_window = 300"


def left_behind(start_server, tmp_path):
    """The messages, as seen by a server whose file declares no mapping."""
    config = tmp_path / "empty.toml"
    config.touch()
    return Rig(start_server(config=config, data=tmp_path / "data")).peek()


def test_stopping_lets_a_running_batch_finish_and_gives_back_a_waiting_one(
    rig, endpoint, start_server, tmp_path
):
    jobs = rig(WINDOWED, data=tmp_path / "data")
    jobs.queue.fill("running 1", "running 2", "waiting")
    running = endpoint.next()
    jobs.settled(in_flight=3)
    stopping = threading.Thread(target=jobs.server.stop)
    stopping.start()
    jobs.settled(ready=1, in_flight=2)  # Handlers can still call the server.
    running.reply()
    stopping.join()

    [left] = left_behind(start_server, tmp_path)
    assert (left["Body"], left["State"], left["ReceiveCount"]) == ("waiting", "ready", 0)


def test_a_batch_that_outlasts_the_grace_comes_back(rig, endpoint, start_server, tmp_path):
    jobs = rig(data=tmp_path / "data", limits={"shutdown_seconds": 0})
    jobs.queue.send("slow")
    endpoint.next()
    jobs.server.stop()

    [left] = left_behind(start_server, tmp_path)
    assert (left["State"], left["LastError"]["Type"]) == ("ready", "ServerStopped")
    assert left["ReceiveCount"] == 0


def test_a_batch_that_was_running_at_a_kill_is_delivered_again(
    serve, store_flags, endpoint, start_server, tmp_path
):
    config = write_config(tmp_path, endpoint)
    process = serve(*store_flags(tmp_path / "data"))
    process.client("sqs").send_message(QueueUrl="jobs", MessageBody="a")
    endpoint.next()
    process.kill()

    start_server(config=config, data=tmp_path / "data").advance(60)
    again = endpoint.next()
    assert (again.bodies, again.receive_counts) == (["a"], [2])
