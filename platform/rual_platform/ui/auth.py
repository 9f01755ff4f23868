"""Token authentication for a WSGI app on loopback, which every local user can connect to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from secrets import compare_digest
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response
from werkzeug.utils import redirect

TOKEN_PARAMETER = "token"
UNAUTHORIZED_MESSAGE = (
    "Open the URL that `rual ui` printed, including its token, and then retry this link. "
    "API clients send the token in the header `Authorization: Bearer TOKEN`.\n"
)


@dataclass(frozen=True)
class TokenAuthMiddleware:
    """Accepts `token` as a Bearer header or a cookie. `/?token=TOKEN` sets the cookie."""

    app: WSGIApplication
    token: str = field(repr=False)
    cookie_name: str

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, populate_request=False, shallow=True)
        return self._select_handler(request)(environ, start_response)

    def _select_handler(self, request: Request) -> WSGIApplication:
        if request.path == "/" and self._is_token(request.args.get(TOKEN_PARAMETER, "")):
            response = redirect("/", HTTPStatus.SEE_OTHER)  # the browser keeps the URL's fragment
            # SameSite=Strict would withhold the cookie from links in a report's file:// page.
            response.set_cookie(self.cookie_name, self.token, httponly=True, samesite="Lax")
            return response
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._is_token(credentials):
            return self.app
        cookies = request.cookies.getlist(self.cookie_name)
        if _is_same_origin(request) and any(map(self._is_token, cookies)):
            return self.app
        return Response(
            UNAUTHORIZED_MESSAGE, HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"}
        )

    def _is_token(self, value: str) -> bool:
        return compare_digest(value.encode(errors="replace"), self.token.encode())


def _is_same_origin(request: Request) -> bool:
    """SameSite ignores the port, and MLflow's CORS policy trusts a page on any localhost port."""
    return request.origin in (None, f"{request.scheme}://{request.host}")
