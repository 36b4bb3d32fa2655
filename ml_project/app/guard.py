"""Refuses every request that does not come from the app's own page on this machine."""

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.middleware.base import RequestResponseEndpoint

MAX_MEGABYTES = 100
"""Of a scan and its masks together."""
MAX_BODY = MAX_MEGABYTES * 1_000_000 * 4 // 3 + 10_000
TOO_LARGE = f"The file is larger than {MAX_MEGABYTES} MB. Score it with `bus predict`."
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


async def guard(request: Request, respond: RequestResponseEndpoint) -> Response:
    headers = request.headers
    host = headers.get("host", "")
    # Another site can make its own name resolve to this machine, and then counts as the same origin.
    if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
        return refusal("Open the app as 127.0.0.1 or localhost.", 403)
    is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
    if is_foreign or headers.get("origin", f"http://{host}") != f"http://{host}":
        return refusal("Requests from the pages of other sites are refused.", 403)
    if "transfer-encoding" in headers:
        return refusal("A request must state its length.", 411)
    if int(headers.get("content-length", 0)) > MAX_BODY:
        return refusal(TOO_LARGE, 413)
    response = await respond(request)
    response.headers.update(HEADERS)
    return response


def refusal(message: str, status: int) -> Response:
    return JSONResponse({"detail": message}, status)
