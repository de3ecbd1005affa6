"""What other sites' pages may do with a bucket."""

from keepq.base.errors import AccessDenied
from keepq.http.guards import is_from_another_site
from keepq.http.messages import Request, Response
from keepq.services.s3.api.requests import S3Request, empty_reply
from keepq.services.s3.documents import CorsRule
from keepq.services.s3.errors import AccessForbidden
from keepq.services.s3.rules import cors_rule_for
from keepq.services.s3.service import S3

_VARY = {"vary": "Origin, Access-Control-Request-Headers, Access-Control-Request-Method"}


class Cors:
    def __init__(self, s3: S3) -> None:
        self._buckets = s3.buckets

    async def check_site(self, request: S3Request, *, is_on_objects: bool) -> None:
        """Without keys any page can forge a signature, so only the bucket's rules let one in."""
        http = request.call.request
        if self._buckets.authorizer.has_keys() or not is_from_another_site(http):
            return
        await self._buckets.catalog.refresh()
        # An image or a link has no Origin.
        origin = http.header(b"origin") or "/".join(http.header(b"referer").split("/", 3)[:3])
        is_allowed = cors_rule_for(self._rules(http), origin, http.scope["method"])
        if not (is_allowed and is_on_objects) or "x-amz-copy-source" in request.headers:
            raise AccessDenied(
                "Requests from another site's web page are refused,"
                " but for those on objects that the bucket's CORS rules allow."
            )

    async def answer_preflight(self, request: S3Request) -> Response:
        http = request.call.request
        await self._buckets.catalog.refresh()
        origin, method = http.header(b"origin"), http.header(b"access-control-request-method")
        asked = http.header(b"access-control-request-headers").replace(",", " ").lower().split()
        rule = cors_rule_for(self._rules(http), origin, method, asked) if origin else None
        if rule is None:
            raise AccessForbidden(
                "CORSResponse: No CORS rule of the bucket allows this origin, method and headers."
            )
        headers = _granting(rule, origin)
        if asked:
            headers["access-control-allow-headers"] = ", ".join(asked)
        return empty_reply(200, headers)

    def reply_headers(self, request: Request) -> dict[str, str]:
        origin, rules = request.header(b"origin"), self._rules(request)
        rule = cors_rule_for(rules, origin, request.scope["method"]) if origin else None
        return (_VARY if rules else {}) | (_granting(rule, origin) if rule else {})

    def _rules(self, request: Request) -> tuple[CorsRule, ...]:
        bucket = self._buckets.named(request.s3_path[1:].partition(b"/")[0].decode("latin-1"))
        return bucket.value.cors if bucket else ()


def _granting(rule: CorsRule, origin: str) -> dict[str, str]:
    headers = {"access-control-allow-methods": ", ".join(rule.allowed_methods)}
    if "*" in rule.allowed_origins:
        headers["access-control-allow-origin"] = "*"
    else:
        headers["access-control-allow-origin"] = origin
        headers["access-control-allow-credentials"] = "true"
    if rule.expose_headers:
        headers["access-control-expose-headers"] = ", ".join(rule.expose_headers)
    if rule.max_age_seconds is not None:
        headers["access-control-max-age"] = str(rule.max_age_seconds)
    return headers
