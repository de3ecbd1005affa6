"""IAM's actions, over the Query protocol."""

from keepq.http.rpc import QueryProtocol
from keepq.http.service import Service, actions
from keepq.services.iam.directory import Iam
from keepq.services.iam.policies import PolicyActions
from keepq.services.iam.roles import RoleActions


def service(iam: Iam) -> Service:
    roles, policies = RoleActions(iam), PolicyActions(iam)
    offered = actions(
        roles.create,
        roles.delete,
        roles.get,
        roles.list_roles,
        roles.update,
        roles.update_description,
        roles.update_trust,
        roles.put_boundary,
        roles.delete_boundary,
        roles.tag,
        roles.untag,
        roles.list_tags,
        roles.list_instance_profiles,
        roles.put_policy,
        roles.get_policy,
        roles.delete_policy,
        roles.list_policies,
        roles.attach,
        roles.detach,
        roles.list_attached,
        policies.create,
        policies.delete,
        policies.get,
        policies.list_policies,
        policies.list_entities,
        policies.create_version,
        policies.get_version,
        policies.list_versions,
        policies.set_default_version,
        policies.delete_version,
        policies.tag,
        policies.untag,
        policies.list_tags,
    )
    query = QueryProtocol(
        offered,
        xml_namespace="https://iam.amazonaws.com/doc/2010-05-08/",
        unknown_action_note="keepq does not support it. Of IAM it has roles, and their inline and"
        " managed policies. In place of users, make keys with `keepq access-key create`.",
    )
    return Service([query])
