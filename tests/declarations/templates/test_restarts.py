import pytest

from keepq.base.errors import StartupError
from keepq.testing import Server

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
