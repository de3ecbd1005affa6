import json

import pytest

from keepq.services.cloudformation.errors import TemplateError
from keepq.services.cloudformation.templates.parsing import TEMPLATE_BYTES_MAX, parse
from keepq.services.cloudformation.templates.template import Template
from keepq.services.cloudformation.templates.values import plain


@pytest.mark.parametrize(
    "text",
    [
        "2010-09-09",
        "012345670123",
        "000000000000",
        "on",
        "no",
        "12:30",
        "3.10",
        "1e3",
        "0x1F",
        "1_0",
    ],
)
def test_what_yaml_would_misread_stays_text(text):
    assert parse(f"{text}: {text}") == {text: text}


def test_numbers_and_booleans_in_documents_keep_their_types():
    document = plain(parse("[7, -2.5, 100.50, true, False, null, '7', !!str 7]"))
    assert json.dumps(document) == '[7, -2.5, 100.5, true, false, null, "7", "7"]'


def test_short_forms_and_merges_are_written_out():
    text = (
        "\ufeffa: &a {x: !Ref P, y: 1}\r\nb:\r\n  y: !If [C, !GetAtt Q.Arn, 7]\r\n  <<: *a\r\n---"
    )
    assert parse(text)["b"] == {
        "x": {"Ref": "P"},
        "y": {"Fn::If": ["C", {"Fn::GetAtt": "Q.Arn"}, 7]},
    }


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
REFUSED = {
    "over 1048576 bytes": "#" * (TEMPLATE_BYTES_MAX + 1),
    "aliases written out": BOMB,
    "line 65: .* 64 levels": TOWER,
    "line 1: .* nest": "[" * 500_000,
    "nested more than": '{"a":' * 100_000,
    "a.a.a.a: .* 64 levels": '{"a":' * 70 + "1" + "}" * 70,
    "no anchor &a": "a: &a [*a]",
    "line 3: the key Q is repeated": "Resources:\n  Q: {}\n  Q: {}",
    "line 2: the key a is repeated": '{"a": 1,\n\t"a": 2}',
    "line 2: .* tab": "Resources:\n\tQ: {}",
    "line 2: it is not valid JSON": '{"a": 1\n"b": 2}',
    "no-break space": "a:\N{NO-BREAK SPACE}1\nb: 2",
    "code fence": "```yaml\na: 1\n```",
    "such comments": '// note\n{\n"a": 1}',
    "needs quotes": "a: {{resolve:ssm:name}}",
    "not valid Unicode": '{"a": "\\ud800"}',
    "line 1: Resource: .* Did you mean Resources": "Resource: {}",
    "not a template": "",
    "serverless package": "service: shop\nprovider: {name: aws}",
    "does not run the transform Count": "Transform: [Count]\nResources: {Q: {}}",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(TemplateError, match=cause):
        Template(REFUSED[cause])
