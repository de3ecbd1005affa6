from keepq.base.messages import Failure
from keepq.services.sqs.repair.criteria import key_of, place_of


def test_a_python_failure_is_placed_in_the_innermost_frame_outside_libraries():
    trace = (
        '  File "/srv/app.py", line 3, in handler\n    parse(record)\n',
        '  File "/srv/lib/orders.py", line 20, in parse\n    json.loads(body)\n',
        '  File "/usr/lib/python3.11/json/decoder.py", line 355, in raw_decode\n    raise\n',
    )
    assert place_of(trace) == "orders.py:20 in parse"
    assert place_of(trace[2:]) == "decoder.py:355 in raw_decode"


def test_a_node_failure_is_placed_likewise():
    trace = (
        "Error: order 17 failed at 10:30:00",
        "    at JSON.parse (<anonymous>)",
        "    at get (/srv/node_modules/db/index.js:5:1)",
        "    at async exports.handler (/srv/index.js:12:9)",
        "    at /srv/other.js:1:1",
    )
    assert place_of(trace) == "index.js:12 in exports.handler"
    assert place_of(trace[-1:]) == "other.js:1"


def test_without_a_trace_messages_are_compared_less_their_ids():
    def key(message, error_type="Error"):
        return key_of(Failure(error_type=error_type, message=message))

    assert key("No order 17") == key("No order 5f0c2a1e-abcd-4b6f-8d3e-0a1b2c3d4e5f")
    assert key("No order 17") != key("No customer 17")
    assert key("No order 17") != key("No order 17", "KeyError")
    assert key("HTTP 500") != key("HTTP 404")
