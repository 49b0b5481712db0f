"""A chat back end that keeps no state of its own, so it may be restarted or run as several replicas on one store.

Run it with `uvicorn web_backend:app`. It has no login: check in each handler that the chat is the user's.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from acp_client import Approval, AsyncClient, AsyncSession, RequestFailed, ToolFilter, tool

STATUS_BY_REASON = {"unknown_session": 404, "unknown_approval": 409}

client = AsyncClient(approval=lambda _: Approval(defer=True))  # the person may answer tomorrow, on another replica


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Pay back an order."""
    return f"{order} was refunded"


async def chat_of(request: Request) -> AsyncSession:
    return await client.resume_session(request.path_params["chat"], tools=[refund])


async def create_chat(_: Request) -> Response:
    chat = await client.create_session(tools=[refund], tool_filter=ToolFilter(allow=("refund",)))
    return JSONResponse({"chat": chat.id})


async def send_message(request: Request) -> Response:
    """Start a turn. A repeat with the same Idempotency-Key, on any replica, gets the first one."""
    chat, text = await chat_of(request), (await request.body()).decode()
    turn = await chat.start(text, idempotency_key=request.headers.get("Idempotency-Key"))
    return JSONResponse({"turn": turn.id})


async def stream_events(request: Request) -> Response:
    """Send the whole chat, with any reply so far, and then what happens on any replica.

    An EventSource that reconnects goes on after the last event that had an id, so the page drops what came after that.
    """
    events = await (await chat_of(request)).follow(after_seq=int(request.headers.get("Last-Event-ID", "0")))

    async def messages() -> AsyncIterator[ServerSentEvent]:
        async with events:
            async for event in events:
                yield ServerSentEvent(event.to_json(), id=str(event.data.seq) if event.data.seq else None)

    return EventSourceResponse(messages())


async def list_approvals(request: Request) -> Response:
    return JSONResponse(msgspec.to_builtins(await (await chat_of(request)).approvals()))


async def answer_approval(request: Request) -> Response:
    chat, approved = await chat_of(request), (await request.json())["approved"] is True
    turn = await chat.answer_approval(request.path_params["approval"], approved)
    return JSONResponse({"turn": turn.id})


def explain(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestFailed)
    return JSONResponse({"error": str(error)}, STATUS_BY_REASON.get(error.reason or "", 400))


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[None]:
    async with client:
        yield


app = Starlette(
    routes=[
        Route("/chats", create_chat, methods=["POST"]),
        Route("/chats/{chat}/messages", send_message, methods=["POST"]),
        Route("/chats/{chat}/events", stream_events),
        Route("/chats/{chat}/approvals", list_approvals),
        Route("/chats/{chat}/approvals/{approval}", answer_approval, methods=["POST"]),
    ],
    exception_handlers={RequestFailed: explain},
    lifespan=lifespan,
)
