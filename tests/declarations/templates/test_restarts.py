from contextlib import closing

import pytest

from keepq.base.errors import StartupError
from keepq.testing import Server
from tests.support.processes import ServerProcess
from tests.support.stacks import write

APP = """
    Resources:
      Jobs: {Type: AWS::SQS::Queue}
    Outputs:
      Name: {Value: !GetAtt Jobs.QueueName}
"""


def test_names_and_messages_outlast_restarts_and_an_edit_that_is_undone(project, tmp_path):
    name = project.start(APP).outputs["Name"]
    project.server.reset()
    assert project.queue_names() == [name]
    project.close()

    project.start(APP, data=tmp_path / "data")
    project.sqs.send_message(QueueUrl=name, MessageBody="kept")
    project.close()
    project.start(APP.replace("Jobs", "Renamed"), data=tmp_path / "data")
    assert len(project.queue_names()) == 2
    project.update(APP)
    assert project.queue_names() == [name]
    assert project.bodies(name) == ["kept"]


def test_a_parameter_that_the_template_lacks_is_refused(project):
    with pytest.raises(StartupError, match=r"no parameter stage. Did you mean Stage"):
        project.start(APP + "    Parameters: {Stage: {Type: String}}", parameters={"stage": "a"})
    with pytest.raises(StartupError, match="Add --template"):
        Server(parameters={"Stage": "a"})


def test_nodes_of_a_cluster_share_the_stack(project, borrow_database):
    database = borrow_database()
    outputs = project.start(APP, database=database).outputs
    with Server(template=project.folder, database=database) as other:
        assert other.outputs == outputs
    assert project.queue_names() == [outputs["Name"]]


def test_dev_finds_the_template_by_itself(tmp_path):
    write(tmp_path / "shop", {"template.yml": APP})
    with closing(ServerProcess("--ephemeral", command="dev", cwd=tmp_path / "shop")) as dev:
        dev.wait_until_ready()
        with closing(dev.client()) as sqs:
            [url] = sqs.list_queues()["QueueUrls"]
    assert "/shop-Jobs-" in url
