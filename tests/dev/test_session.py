import re

APP = """
import pathlib
from lib import words
def handler(event, context):
    pathlib.Path("result.json").write_text("{}")
    pathlib.Path("out").mkdir(exist_ok=True)
    pathlib.Path("out/__init__.py").write_text("")
    pathlib.Path("generated.py").write_text(f"# {context.aws_request_id}")
    body = event["Records"][0]["body"]
    if body == "5":
        from lib import late
    print(words.VERSION, body)
    return 1 / int(body)
"""


def test_a_day_of_edits(start_dev, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    dev = start_dev()
    dev.shows("No module named 'lib'")
    words = tmp_path / "lib" / "words.py"
    words.parent.mkdir()
    words.write_text("VERSION = 'v1'")
    dev.shows("lib/words.py changed")
    dev.send("2")
    shown = dev.shows("  | v1 2\n")
    assert re.search(r"work ok  1 message from jobs  [\d,]+ ms  \w{8}  -> 0.5\n", shown)

    dev.send("0")
    assert "work FAILED: ZeroDivisionError" in dev.shows("  |     return 1 / int(body)\n")

    words.write_text("VERSION = 'v2")
    assert dev.shows("Runtime.UserCodeSyntaxError").count(" changed") == 1  # Not the handler's.
    dev.shows("words.py")
    dev.send("4")
    dev.shows("waits, because")
    words.write_text("VERSION = 'v2'")
    assert "cannot start:" not in dev.shows("  | v2 4\n")

    late = words.with_name("late.py")
    late.write_text("def broken(:")
    dev.shows("lib/late.py, line 1 is a syntax error")
    dev.send("5")
    dev.shows("Its messages wait until then")
    late.write_text("")
    dev.shows("  | v2 5\n")  # At once, so it was not hidden as a failed message is.
    assert not re.search(r"(generated|__init__)\.py.* changed", dev.log())

    config = (tmp_path / "keepq.toml").read_text()
    (tmp_path / "keepq.toml").write_text(config + "[queues.more")
    dev.shows("ERROR The reload changed nothing")
    (tmp_path / "keepq.toml").write_text(config + "[queues.more]")
    dev.shows("create queue more")
    assert dev.terminate() == 0
    assert "\x1b" not in dev.log()


LAYERED = """
Metadata: {Role: &role "arn:aws:iam::000000000000:role/none"}
Resources:
  Seed: {Type: Custom::Seed, Properties: {ServiceToken: !GetAtt Seeder.Arn}}
  Seeder:
    Type: AWS::Lambda::Function
    Properties: &missing {Code: src, Handler: missing.handler, Runtime: python3.12, Role: *role}
  Provider:
    Type: AWS::Lambda::Function
    Properties: {<<: *missing, Description: AWS CDK resource provider framework - onTimeout}
  Shared:
    Type: AWS::Lambda::LayerVersion
    Properties: {Content: layer}
  Work:
    Type: AWS::Lambda::Function
    Properties:
      Code: src
      Handler: app.handler
      Runtime: python3.12
      Role: *role
      Layers: [!Ref Shared]
"""


def test_a_save_in_a_layer_reloads_all_but_custom_resources_handlers(start_dev, tmp_path):
    (tmp_path / "template.yaml").write_text(LAYERED)
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "app.py").write_text("from shared import handler")
    shared = tmp_path / "layer" / "python" / "shared.py"
    shared.parent.mkdir(parents=True)
    shared.write_text("raise ValueError('first')")
    (tmp_path / "app.py").write_text("handler = print")
    dev = start_dev("--template", "template.yaml")
    dev.shows("ValueError: first")
    shared.write_text("raise ValueError('second')")
    dev.shows("layer/python/shared.py changed")
    dev.shows("ValueError: second")
    assert "missing" not in dev.log()
