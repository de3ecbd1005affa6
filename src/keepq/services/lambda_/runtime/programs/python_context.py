"""The second argument of a Python handler."""

from __future__ import annotations

import json
import os
import sys
import time


class _Fields:
    names: tuple[str, ...] = ()

    def __init__(self, values: dict[str, object]) -> None:
        vars(self).update({name: values.get(name) for name in self.names})

    def __repr__(self) -> str:
        fields = ",".join(f"{name}={getattr(self, name)}" for name in self.names)
        return f"{type(self).__name__}([{fields}])"


class CognitoIdentity(_Fields):
    names = ("cognito_identity_id", "cognito_identity_pool_id")


class Client(_Fields):
    names = (
        "installation_id",
        "app_title",
        "app_version_name",
        "app_version_code",
        "app_package_name",
    )


class ClientContext(_Fields):
    names = ("custom", "env", "client")

    def __init__(self, values: dict[str, object]) -> None:
        super().__init__(values)
        if isinstance(client := values.get("client"), dict):
            self.client = Client(client)


class LambdaContext(_Fields):
    names = (
        "aws_request_id",
        "log_group_name",
        "log_stream_name",
        "function_name",
        "memory_limit_in_mb",
        "function_version",
        "invoked_function_arn",
        "client_context",
        "identity",
        "tenant_id",
    )

    def __init__(self, headers: dict[str, str]) -> None:
        sent = json.loads(headers.get("Lambda-Runtime-Client-Context", "null"))
        self.aws_request_id = headers["Lambda-Runtime-Aws-Request-Id"]
        self.log_group_name = os.environ.get("AWS_LAMBDA_LOG_GROUP_NAME")
        self.log_stream_name = os.environ.get("AWS_LAMBDA_LOG_STREAM_NAME")
        self.function_name = os.environ.get("AWS_LAMBDA_FUNCTION_NAME")
        self.memory_limit_in_mb = os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
        self.function_version = os.environ.get("AWS_LAMBDA_FUNCTION_VERSION")
        self.invoked_function_arn = headers["Lambda-Runtime-Invoked-Function-Arn"]
        self.client_context = ClientContext(sent) if isinstance(sent, dict) else None
        self.identity = CognitoIdentity({})
        self.tenant_id = None
        self._w3c = sent.get("w3c") if isinstance(sent, dict) else None
        self._epoch_deadline_time_in_ms = int(headers["Lambda-Runtime-Deadline-Ms"])

    def get_remaining_time_in_millis(self) -> int:
        return max(0, self._epoch_deadline_time_in_ms - int(time.time() * 1000))

    def w3c(self) -> dict[str, str]:
        sent = self._w3c if isinstance(self._w3c, dict) else {}
        known = ("traceparent", "tracestate", "baggage")
        return {name: sent[name] for name in known if isinstance(sent.get(name), str)}

    def log(self, msg: object) -> None:
        sys.stdout.write(str(msg))
