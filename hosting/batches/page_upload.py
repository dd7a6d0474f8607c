"""The dashboard's uploads, which come with a session, and are far larger than its forms may be."""

from typing import Any

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable

from hosting.accounts.authentication import headers_of
from hosting.batches.shapes import file_object
from hosting.batches.uploads import UPLOAD_BOUND, receive_file
from hosting.core.database import request_threads
from hosting.core.errors import as_api_error
from hosting.gateway.service import gateway
from hosting.transport.connection import Connection
from hosting.transport.error_shapes import openai_error
from hosting.transport.hosts import check_host
from hosting.transport.request_body import ClientGone, stream_body
from hosting.transport.socket_credentials import member_of


async def page_upload(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    """As `POST /v1/files`. The check of its origin stands in for a CSRF token, as for a websocket."""
    connection, headers, caller = Connection(receive, send, {}), headers_of(scope), None
    try:
        check_host(scope)
        caller = await request_threads.run(member_of, headers)
        body = stream_body(scope, receive, UPLOAD_BOUND)
        file = await receive_file(caller, headers.get("content-type", ""), body)
    except ClientGone:
        return
    except Exception as exception:
        gateway.refusals.note(scope, error := as_api_error(exception), caller)
        await connection.respond_json(openai_error(error), error.status, error.headers)
    else:
        await connection.respond_json(file_object(file))
