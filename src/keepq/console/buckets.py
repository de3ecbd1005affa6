"""The list of buckets, and the objects of one, a folder at a time."""

from starlette.responses import Response

from keepq.base.errors import AccessDenied
from keepq.console.page_requests import ROWS_PER_PAGE, Page, PageRequest, listing
from keepq.console.rights import folder_context
from keepq.services.s3 import notifications
from keepq.services.s3.buckets import objects_of
from keepq.services.s3.documents import OBJECTS
from keepq.services.s3.rules import checked_key


async def show_all(request: PageRequest) -> Response:
    buckets, caller = request.services.s3.buckets, request.caller
    try:
        found = await buckets.find_all(caller, "ListAllMyBuckets")
    except AccessDenied:
        return request.render("not_listed.html", title="Buckets", action="s3:ListAllMyBuckets")
    shown = listing(request, sorted(found, key=lambda bucket: bucket.address.name))
    sizes = await request.core.store.partition_sizes(OBJECTS)
    counts = {
        bucket.id: size.item_count if (size := sizes.get(objects_of(bucket))) else 0
        for bucket in shown.rows
        if request.rights.on_bucket(bucket.address.name)
    }
    return request.render("buckets.html", buckets=shown, counts=counts)


async def show(request: PageRequest) -> Response:
    s3, caller, name = request.services.s3, request.caller, request.http.path_params["name"]
    prefix, after = checked_key(request.query("prefix")), checked_key(request.query("after"))
    bucket = await s3.buckets.open(caller, name, "ListBucket", context=folder_context(prefix))
    objects = await s3.objects.listing(
        bucket, prefix=prefix, delimiter="/", after=after, limit=ROWS_PER_PAGE
    )
    sees_routes = s3.buckets.permits(caller, bucket.address, "GetBucketNotification")
    routes = notifications.routes(bucket) if sees_routes else []
    return request.render("bucket.html", name=name, prefix=prefix, objects=objects, routes=routes)


PAGES = [Page("GET", "buckets", show_all), Page("GET", "buckets/{name}", show)]
