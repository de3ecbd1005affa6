"""Runs AWS's own translator of SAM templates, which is imported late and is given no network."""

import copy
import logging
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from keepq.services.cloudformation.errors import Place, TemplateError

LOCAL_BUCKET = "keepq-local-files"
"""The translator wants artifacts in S3, so a local path goes through it as a key in this."""

_ARTIFACTS = {
    "AWS::Serverless::Function": "CodeUri",
    "AWS::Serverless::LayerVersion": "ContentUri",
    "AWS::Serverless::Api": "DefinitionUri",
    "AWS::Serverless::HttpApi": "DefinitionUri",
    "AWS::Serverless::StateMachine": "DefinitionUri",
}
_ERRORS_SHOWN_MAX = 5

Evaluate = Callable[[Any, Place], Any]

_lock = threading.Lock()  # It keeps the region in a global.


def translate(
    sections: dict[str, Any], parameters: dict[str, Any], region: str, evaluate: Evaluate | None
) -> dict[str, Any]:
    """It takes a while, so call it in a thread. With `evaluate`, paths are local files."""
    try:
        from samtranslator.model.exceptions import InvalidDocumentException
        from samtranslator.parser.parser import Parser
        from samtranslator.translator.translator import Translator
    except ImportError:
        raise TemplateError(
            ("Transform",),
            "SAM templates need the extra `sam`. Install it with: pip install 'keepq[sam]'",
        ) from None
    logging.getLogger("samtranslator").setLevel(logging.CRITICAL)
    template = copy.deepcopy({name: each for name, each in sections.items() if each != {}})
    for logical_id, resource in template.get("Resources", {}).items():
        if isinstance(resource, dict) and isinstance(resource.get("Properties"), dict):
            _prepare(logical_id, resource, template.get("Globals", {}), evaluate)
    session: Any = SimpleNamespace(region_name=region)
    try:
        with _lock:
            translator = Translator(None, Parser(), boto_session=session)
            translated = translator.translate(template, parameters, passthrough_metadata=True)
    except InvalidDocumentException as error:
        causes = error.causes[:_ERRORS_SHOWN_MAX]
        problem = " ".join(" ".join(cause.message for cause in causes).split())
        raise TemplateError(_place_of(causes[0], sections), problem) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"SAM's translator cannot read the template ({error!r}). Try `sam validate`."
        raise TemplateError(("Transform",), problem) from None
    return {name: {} for name, each in sections.items() if each == {}} | dict(translated)


def _prepare(
    logical_id: str, resource: dict[str, Any], globals_: dict[str, Any], evaluate: Evaluate | None
) -> None:
    kind, properties = str(resource.get("Type")), resource["Properties"]
    if kind == "AWS::Serverless::Application":
        # The translator would refuse a local path, and ask Amazon's repository for an id.
        resource["Type"] = "AWS::CloudFormation::Stack"
        properties["TemplateURL"] = properties.pop("Location", None)
    if evaluate is None or kind not in _ARTIFACTS:
        return
    key, shared = _ARTIFACTS[kind], globals_.get(kind.rpartition(":")[2])
    shared = shared if isinstance(shared, dict) else {}
    location = properties.get(key, shared.get(key))
    if isinstance(location, dict) and "Bucket" not in location:
        location = evaluate(location, ("Resources", logical_id, "Properties", key))
    if key == "CodeUri" and (shared | properties).get("PackageType") == "Image":
        properties.setdefault("ImageUri", "not-built")
    elif key == "CodeUri" and location is None and "InlineCode" not in properties:
        location = "."
    if isinstance(location, str) and not location.startswith("s3://"):
        properties[key] = {"Bucket": LOCAL_BUCKET, "Key": location or "."}


def _place_of(cause: Any, sections: dict[str, Any]) -> Place:
    logical_id = getattr(cause, "_logical_id", None)
    if not isinstance(logical_id, str):
        return ("Globals",) if "Globals" in cause.message else ()
    if logical_id == "Globals":
        return ("Globals",)
    resource = sections["Resources"].get(logical_id)
    properties = resource.get("Properties") if isinstance(resource, dict) else None
    words = set(cause.message.replace("'", " ").replace(".", " ").split())
    named = [key for key in properties if key in words] if isinstance(properties, dict) else []
    return ("Resources", logical_id, *(("Properties", named[0]) if named else ()))
