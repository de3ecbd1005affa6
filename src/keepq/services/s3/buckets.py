"""Finds buckets by name, and decides who may use them."""

from collections.abc import Container

from msgspec import structs

from keepq.auth.conditions import ConditionContext
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.resources.tags import Tags
from keepq.services.s3 import rules
from keepq.services.s3.documents import OBJECTS, Bucket, bucket_arn
from keepq.services.s3.errors import (
    BucketAlreadyExists,
    BucketAlreadyOwnedByYou,
    BucketNotEmpty,
    NoSuchBucket,
)
from keepq.store.catalog import Entry, Index, retried
from keepq.store.items import CheckCount, KeyRange

BucketEntry = Entry[Bucket]

_SHAREABLE: Container[str] = frozenset(
    {
        *("GetObject", "PutObject", "DeleteObject", "ListBucket", "ListBucketVersions"),
        *("GetObjectTagging", "PutObjectTagging", "DeleteObjectTagging", "GetBucketLocation"),
        *("AbortMultipartUpload", "ListMultipartUploadParts", "ListBucketMultipartUploads"),
    }
)
BUCKET: Kind[Bucket] = Kind(
    name="bucket",
    document=Bucket,
    action_prefix="s3",
    arn=lambda address: bucket_arn(address.name, address.region),
    not_found=lambda address: NoSuchBucket(address.name.partition("/")[0]),
    policy=lambda entry: rules.parse_policy(entry.value.policy) if entry.value.policy else None,
    shareable_actions=_SHAREABLE,
    tags=rules.TAG_RULES,
)


def objects_of(bucket: BucketEntry) -> str:
    return f"{OBJECTS}{bucket.id}"


class Buckets(Resources[Bucket]):
    """All accounts share one set of names. In an address, an object's name is `bucket/key`."""

    def __init__(self, core: Core) -> None:
        super().__init__(core, BUCKET)
        self._core = core
        self._named = Index(self.collection, lambda entry: entry.address.name, lambda entry: entry)

    def named(self, name: str) -> BucketEntry | None:
        """If two accounts took the name at the same moment, the first has it."""
        return min(self._named.get(name).values(), key=lambda entry: entry.id, default=None)

    def get(self, address: Address) -> BucketEntry | None:
        return self.collection.get(address._replace(name=address.name.partition("/")[0]))

    def arn_of(self, address: Address, entry: BucketEntry | None) -> str:
        return bucket_arn(address.name, entry.value.region if entry else self._core.region)

    def arn_of_all(self, caller: Caller) -> str:
        return bucket_arn("*", self._core.region)

    def refusal(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> str | None:
        entry, name = self.get(address), address.name.partition("/")[0]
        holds_code = rules.is_for_deploy_tools(name) or (entry and entry.value.admins_only)
        if (
            holds_code
            and self.authorizer.has_keys()
            and self.authorizer.binds(caller)
            and not caller.stems_from_admin
        ):
            return f"Deploy tools keep code in the bucket {name}, so it needs an admin key."
        if holds_code and caller.stems_from_admin:
            # The tools' own bucket policies deny plain HTTP, and users cannot edit them.
            caller = structs.replace(caller, origin=structs.replace(caller.origin, secure=True))
        if entry:
            context = {**(context or {}), **_in_region(entry.value.region)}
        return super().refusal(caller, address, action, context)

    async def open(
        self,
        caller: Caller,
        name: str,
        action: str,
        key: str | None = None,
        context: ConditionContext | None = None,
    ) -> BucketEntry:
        """The bucket as of now, if the caller may do that to it, or to the object."""
        await self.catalog.refresh()
        if "/" in name:
            raise NoSuchBucket(name)
        if self.named(name) is None:
            await self._make_for_cdk(caller, name)
        entry = self.named(name)
        address = entry.address if entry else Address(caller.account, "", name)
        if action.endswith("BucketPolicy"):
            caller = self.policy_editor(caller, address)
        return self.find_in_copy(caller, with_key(address, key), action, context)

    @retried
    async def create(self, caller: Caller, name: str, region: str, tags: Tags) -> None:
        rules.check_name(name)
        address = Address(caller.account, "", name)
        self.check_create(caller, address, "CreateBucket", tags, _in_region(region))
        if (assets := rules.CDK_ASSETS.fullmatch(name)) and assets["account"] != caller.account:
            raise AccessDenied(f"The name {name} is kept for the account {assets['account']}.")
        self.kind.tags.check(tags)
        await self.catalog.refresh()
        entry = self.named(name)
        if entry is None:
            bucket = Bucket(region=region, created_at_ms=self._core.clock.now_ms(), tags=tags)
            await self.catalog.write(self.collection.put(address, bucket))
            entry = self.named(name)
            if entry is None or entry.address == address:
                return
        if entry.address != address:
            if second := self.get(address):
                await self.catalog.write(second.removed())
            raise BucketAlreadyExists("Another account has a bucket of this name.", BucketName=name)
        if {region, entry.value.region} != {"us-east-1"}:  # There, AWS lets a repeat succeed.
            raise BucketAlreadyOwnedByYou("You already have this bucket.", BucketName=name)

    @retried
    async def delete(self, caller: Caller, name: str) -> None:
        entry = await self.open(caller, name, "DeleteBucket")
        async for _ in self._core.items.scan(KeyRange(objects_of(entry)), limit=1, values=False):
            raise BucketNotEmpty("The bucket you tried to delete is not empty", BucketName=name)
        await self.catalog.write(CheckCount(objects_of(entry), 0), entry.removed())

    @retried
    async def change(self, /, caller: Caller, name: str, action: str, **fields: object) -> None:
        await self.save(await self.open(caller, name, action), **fields)

    @retried
    async def _make_for_cdk(self, caller: Caller, name: str) -> None:
        """CDK's bucket for assets is there when it is first used, so no bootstrap is needed."""
        assets = rules.CDK_ASSETS.fullmatch(name)
        if assets and assets["account"] == caller.account and self.named(name) is None:
            rules.check_name(name)
            address = Address(caller.account, "", name)
            self.check(caller, address, "CreateBucket")
            bucket = Bucket(region=assets["region"], created_at_ms=self._core.clock.now_ms())
            await self.catalog.write(self.collection.put(address, bucket))


def _in_region(region: str) -> ConditionContext:
    """A bucket's ARN does not tell it."""
    return {"aws:requestedregion": [region]}


def with_key(bucket: Address, key: str | None) -> Address:
    return bucket if key is None else bucket._replace(name=f"{bucket.name}/{key}")
