from msgspec.structs import replace

from keepq.base.address import Address
from keepq.base.limits import Limits
from keepq.resources.plans import ChangeSet, Owner, Specs
from keepq.services.lambda_ import declarations, layer_declarations
from keepq.services.lambda_.documents import (
    Alias,
    FunctionDeclaration,
    Handler,
    Layer,
    Program,
    VersionSpec,
)

OWNER = Owner("000000000000", "us-east-1", "the stack app")
LAYER = "arn:aws:lambda:us-east-1:000000000000:layer:shared:1"


def test_a_stack_publishes_versions_moves_its_alias_and_keeps_what_is_retained():
    change_set = ChangeSet(OWNER, Limits())
    program = Program(code=Handler("python", "app.handler", "/code"), layers=(Layer(LAYER),))
    layer = layer_declarations.LayerSpec(name="shared", number=1, directory="/shared")
    for number, retain in (("1", True), ("2", False), ("3", False)):
        spec = FunctionDeclaration(
            "f",
            replace(program, timeout_s=int(number)),
            versions={number: VersionSpec(retain=retain)},
            aliases={"live": Alias(version=number)},
        )
        specs = Specs("template", {"function": {"F": spec}, "layer-version": {"L": layer}})
        layer_declarations.plan(change_set, specs)
        declarations.plan(change_set, specs)
    function = change_set.view(declarations.FUNCTIONS).get(Address(*OWNER[:2], "f"))
    timeouts = {name: each.program.timeout_s for name, each in function.versions.items()}
    assert timeouts == {"$LATEST": 3, "1": 1, "3": 3}
    assert function.aliases["live"].version == "3"
    assert function.versions["1"].program.layers == (Layer(LAYER, directory="/shared"),)
