"""Signing in with a form. The session is a signed cookie."""

from datetime import timedelta
from typing import Any

from itsdangerous import BadSignature, TimestampSigner
from pydantic import SecretStr

from benzene import Content, Context, Result, message
from benzene_hosting import Host
from benzene_hosting.auth import Authenticator, Principal, Rejected, anonymous
from benzene_hosting.http import HttpContext, http_endpoint
from samples.catalog import passwords
from samples.catalog.browser import HOME, redirect, render
from samples.catalog.settings import CatalogSettings

COOKIE = "session"
LIFETIME = timedelta(hours=8)


def session_signer(settings: CatalogSettings) -> TimestampSigner:
    """The password's hash is the salt, so a new password ends every session."""
    key, salt = settings.secret_key.get_secret_value(), settings.password_hash.get_secret_value()
    return TimestampSigner(key, salt=salt)


class SessionAuth(Authenticator):
    def bind(self, host: Host, signer: TimestampSigner) -> None:
        self._signer = signer

    async def authenticate(self, context: Context) -> Principal | None:
        if not isinstance(context, HttpContext) or COOKIE not in context.cookies:
            return None
        try:
            subject = self._signer.unsign(context.cookies[COOKIE], max_age=LIFETIME.total_seconds())
        except BadSignature:
            raise Rejected("The session has expired, or is not ours.") from None
        return Principal(subject.decode())

    def security_scheme(self) -> dict[str, Any]:
        return {"type": "apiKey", "in": "cookie", "name": COOKIE}


@message("page:sign-in")
@http_endpoint("GET", "/sign-in")
@anonymous
async def sign_in_page(request: None, context: HttpContext) -> Result[Content]:
    return render(context, "sign_in.html")  # Its form posts to the same address, `?next=` included.


@message("session:open")
@http_endpoint("POST", "/sign-in", failures={"forbidden": "The password is wrong"})
@anonymous
def sign_in(  # A plain `def` runs on a thread, so the slow hash holds up no other request.
    password: SecretStr,
    settings: CatalogSettings,
    signer: TimestampSigner,
    context: HttpContext,
    next: str = HOME,
) -> Result[None]:
    if not passwords.matches(password.get_secret_value(), settings.password_hash.get_secret_value()):
        return Result.forbidden("That is not the password.")
    context.set_cookie(COOKIE, signer.sign("staff").decode(), max_age=LIFETIME)
    return redirect(context, next)


@message("session:close")
@http_endpoint("POST", "/sign-out")
@anonymous
async def sign_out(request: None, context: HttpContext) -> Result[None]:
    context.delete_cookie(COOKIE)
    return redirect(context, "/sign-in")
