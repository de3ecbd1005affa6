"""The bodies of AWS's REST-XML protocol, which S3 speaks."""

import re
from typing import NoReturn
from xml.etree import ElementTree

from keepq.base.errors import AwsError
from keepq.wire.query_protocol import Tree, xml_content

NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_TAGS_MAX = 20_000


class MalformedXML(AwsError):
    pass


class Element:
    """Children are found by name, in any namespace."""

    def __init__(self, element: ElementTree.Element) -> None:
        self._element = element
        self.name = element.tag.rpartition("}")[2]
        self.content = element.text or ""

    def children(self, name: str | None = None) -> "list[Element]":
        return [each for each in map(Element, self._element) if name in (None, each.name)]

    def within(self, *path: str) -> "list[Element]":
        found = [self]
        for name in path:
            found = [child for each in found for child in each.children(name)]
        return found

    def texts(self, name: str) -> list[str]:
        return [each.content for each in self.children(name)]

    def text(self, name: str) -> str | None:
        return next(iter(self.texts(name)), None)

    def required(self, name: str) -> str:
        text = self.text(name)
        if text is None:
            raise MalformedXML(f"{self.name} needs the element {name}.")
        return text

    def integer(self, name: str) -> int | None:
        text = self.text(name)
        if text is not None and not re.fullmatch(r"\s*[0-9]{1,10}\s*", text):
            raise MalformedXML(f"{name} must be a whole number.")
        return None if text is None else int(text)


class _WithoutEntities(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> NoReturn:
        raise MalformedXML("The XML must not have a DOCTYPE.")


def decode(body: bytes, root: str) -> Element:
    if body.count(b"<") > _TAGS_MAX:
        raise MalformedXML(f"The XML has more than {_TAGS_MAX} tags.")
    parser = ElementTree.XMLParser(target=_WithoutEntities())
    try:
        document = Element(ElementTree.fromstring(body.lstrip(), parser))
    except (ElementTree.ParseError, LookupError, ValueError) as fault:
        raise MalformedXML(f"The XML you provided was not well-formed: {fault}") from None
    if document.name != root:
        raise MalformedXML(f"The XML's root element must be {root}.")
    return document


def encode(root: str, content: Tree | str, *, namespace: str | None = NAMESPACE) -> bytes:
    """An element whose value is None is left out."""
    attribute = f' xmlns="{namespace}"' if namespace else ""
    inside = xml_content(_without_none(content))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}{attribute}>{inside}</{root}>'.encode()


def _without_none(value: object) -> object:
    if isinstance(value, dict):
        return {name: _without_none(each) for name, each in value.items() if each is not None}
    return [_without_none(each) for each in value] if isinstance(value, list | tuple) else value
