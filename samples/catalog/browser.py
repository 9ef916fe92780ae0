"""What a browser needs that other callers do not: pages, redirects, and failures that a person can read."""

import re
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader

from benzene import Content, Context, Next, Result
from benzene_hosting.http import HttpContext

HOME = "/products"
#: A browser reads `//host` and `/\host` as another site, and drops any tab or line break between the two.
LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")
POLICY = "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"

templates = Environment(loader=PackageLoader("samples.catalog"), autoescape=True)


def render(context: HttpContext, template: str, **values: Any) -> Result[Content]:
    if notice := context.cookies.get("notice"):
        context.delete_cookie("notice")
    context.response_headers["content-security-policy"] = POLICY
    page = templates.get_template(template).render(root=_root(context), notice=notice, **values)
    return Result.ok(Content(page, "text/html"))


def redirect(context: HttpContext, path: str) -> Result[None]:
    """`path` may be the caller's text. One that leads off this site leads home."""
    context.response_headers["location"] = _root(context) + (path if LOCAL_PATH.fullmatch(path) else HOME)
    return Result.success("see-other")


async def guide_browsers(context: Context, next: Next) -> None:
    """Sends a stranger to sign in, and a refused form back to its page. Programs get the problem document."""
    await next()
    if not isinstance(context, HttpContext) or context.topic.id == "benzene:healthcheck":
        return
    context.response_headers["cache-control"] = "no-store"  # A shared cache does not know who has signed in.
    result = context.result
    if result.is_successful or "text/html" not in context.headers.get("accept", ""):
        return
    here = context.route.format_map(context.route_values)
    if context.query:
        here += "?" + urlencode(context.query, doseq=True)
    if result.status == "unauthorized":
        redirect(context, "/sign-in?" + urlencode({"next": here}))
    elif context.native["method"] == "POST":
        context.set_cookie("notice", result.detail[:200], max_age=60)
        redirect(context, here)
    else:
        return
    context.result = Result.failure("see-other")  # Still a failure, so that the work rolls back.


def _root(context: HttpContext) -> str:
    """What the host puts before each route: API Gateway's stage, or `/api` on Azure Functions."""
    return context.native.get("root_path", "")
