"""The plugin as a user gets it: by its entry point, in a pytest process of its own."""

from tests.testing.support import write_project


def run(pytester, source, *options):
    pytester.makepyfile(source)
    return pytester.runpytest_subprocess("-p", "no:hypothesispytest", *options, timeout=100)


def test_an_unused_plugin_imports_nothing_of_weight(pytester):
    source = """
        import sys

        def test_imports():
            ours = {name for name in sys.modules if name.startswith("keepq")}
            assert ours == {"keepq", "keepq.testing", "keepq.testing.plugin"}
            assert not {"botocore", "httptools", "apsw", "msgspec"} & set(sys.modules)
    """
    run(pytester, source).assert_outcomes(passed=1)


def test_the_server_is_not_slowed_by_the_rewriting_of_assertions(pytester):
    pytester.makeconftest("import keepq.config")
    source = """
        import sys

        def test_loaders(keepq_server):
            for name in ("keepq.config", "keepq.server"):
                assert type(sys.modules[name].__loader__).__name__ == "SourceFileLoader"
    """
    run(pytester, source).assert_outcomes(passed=1)


def test_each_test_gets_a_clean_server_also_async_and_under_xdist(pytester):
    source = """
        import time, pytest

        @pytest.mark.asyncio
        @pytest.mark.parametrize("turn", range(4))
        async def test_clean(keepq_server, turn):
            sqs, sns = keepq_server.client("sqs"), keepq_server.client("sns")
            assert "QueueUrls" not in sqs.list_queues()
            assert not sns.list_topics()["Topics"]
            sns.create_topic(Name="news")
            url = sqs.create_queue(QueueName="jobs")["QueueUrl"]
            attributes = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
            assert int(attributes["Attributes"]["CreatedTimestamp"]) <= time.time()
            keepq_server.advance(3600)
    """
    run(pytester, source, "-n", "2").assert_outcomes(passed=4)


def test_a_server_with_workers_leaves_nothing_behind(pytester, monkeypatch):
    write_project(pytester.mkdir("project"))
    monkeypatch.setenv("TMPDIR", str(pytester.mkdir("temporary")))
    source = """
        import os, threading, psutil, pytest

        @pytest.mark.parametrize("keepq_options", [{"config": "project/keepq.toml"}])
        def test_handlers(keepq_server):
            keepq_server.client("sqs").send_message(QueueUrl="/000000000000/first", MessageBody="a")
            keepq_server.wait_until_idle()
            assert psutil.Process().children()

        def test_afterwards():
            assert threading.enumerate() == [threading.main_thread()]
            assert not psutil.Process().children()
            assert not psutil.Process().net_connections()
            assert sorted(os.listdir("project")) == ["app.py", "keepq.toml", "kept"]
            assert not os.listdir("temporary")
    """
    run(pytester, source).assert_outcomes(passed=2)


def test_a_failure_shows_the_seed(pytester):
    source = """
        import pytest

        @pytest.fixture
        def keepq_options():
            return {"misbehaviour": {"duplicates": 0.5}}

        def test_fails(keepq_server):
            assert False
    """
    run(pytester, source).stdout.re_match_lines([r"keepq misbehaved with seed = \d+, duplicates"])


def test_a_failing_test_shows_what_its_handlers_did(pytester):
    pytester.makefile(".toml", keepq='[functions.work]\nhandler = "app.handler"')
    pytester.makepyfile(
        app="def handler(event, context):\n  print('got', event)\n  return 6 // event"
    )
    source = """
        import pytest
        from keepq.testing import Server

        @pytest.fixture(scope="module")
        def server():
            with Server(config="keepq.toml") as server:
                yield server

        def test_passes(server):
            server.client("lambda").invoke(FunctionName="work", Payload="3")
            [ran] = server.invocations("work")
            assert (ran.event, ran.status, ran.result) == (3, "succeeded", 2)
            assert ran.output == "got 3\\n"
            assert server.invocations("other") == []

        def test_fails(server):
            server.client("lambda").invoke(FunctionName="work", Payload="0")
            assert 1 == 0

        def test_a_reset_forgets(server):
            assert server.invocations()[-1].result["errorType"] == "ZeroDivisionError"
            server.reset()
            assert server.invocations() == []
    """
    result = run(pytester, source)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        ["work failed with ZeroDivisionError*", "  event: 0", "  got 0", "*return 6 // event"]
    )
    result.stdout.no_fnmatch_line("*got 3*")
