"""Serves a session over HTTP and a WebSocket, and runs its clock.

The environment shares the event loop's thread, since most renderers need the main thread.
"""

import asyncio
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler
from pydantic_core import to_json

from ringspar.core.stop_signals import list_stop_signals
from ringspar.errors import RingsparError
from ringspar.play.messages import MAX_MESSAGE_BYTES, MessageError, parse_message
from ringspar.play.session import Session
from ringspar.rpc.addresses import is_loopback, join_address, split_address

REPLACED_CODE = 4000  # connection.js does not reconnect after it
_HEARTBEAT_SECONDS = 10
_MAX_LAG_SECONDS = 0.1  # beyond it, the game slows down instead of catching up
_MIN_SEND_SECONDS = 0.008  # a faster game skips frames
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",
}


def bind_loopback(address: str) -> socket.socket:
    host, port = split_address(address)
    if not is_loopback(host):
        raise RingsparError(
            f"--listen must be a loopback address, got {address}; to play from another machine,"
            " forward the port with ssh -L"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise RingsparError(f"cannot listen on {address}: {error.strerror}") from None


class PlayServer:
    """The newest connection plays. Without one, the game is paused."""

    def __init__(self, session: Session, page: str) -> None:
        self._session, self._page, self._token = session, page, secrets.token_urlsafe(24)
        self._socket: web.WebSocketResponse | None = None
        self._has_message, self._has_new_state = asyncio.Event(), asyncio.Event()

    async def serve(self, listener: socket.socket, announce_url: Callable[[str], None]) -> None:
        """Until SIGINT, SIGTERM or SIGHUP."""
        app = web.Application(middlewares=[self._authorize], client_max_size=MAX_MESSAGE_BYTES)
        app.router.add_get("/", self._get_page)
        app.router.add_get("/replay", self._get_replay)
        app.router.add_get("/socket", self._handle_socket)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        clock = asyncio.create_task(self._run_clock())
        for number in list_stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, clock.cancel)
        try:
            await web.SockSite(runner, listener).start()
            announce_url(f"http://{join_address(*listener.getsockname()[:2])}/?token={self._token}")
            with suppress(asyncio.CancelledError):
                await clock
        finally:
            await runner.cleanup()

    @web.middleware
    async def _authorize(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any port is accepted, because a tunnel may change it.
        host = request.headers.get("Host", "")
        name, _, port = host.rpartition(":")
        if not is_loopback((name if port.isdecimal() else host).strip("[]")):
            raise web.HTTPForbidden(text="Host must be a loopback address")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="Origin must be this server")
        token = request.query.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(token, self._token.encode()):
            raise web.HTTPForbidden(text="invalid token: open the URL that `ringspar play` printed")
        return await handler(request)

    async def _get_page(self, _: web.Request) -> web.Response:
        return _create_response(self._page)

    async def _get_replay(self, _: web.Request) -> web.Response:
        if not self._session.has_replay:
            raise web.HTTPNotFound(text="there is no replay until the game ends")
        return _create_response(self._session.view.render_replay())

    async def _handle_socket(self, request: web.Request) -> web.WebSocketResponse:
        connection = web.WebSocketResponse(
            timeout=1, heartbeat=_HEARTBEAT_SECONDS, max_msg_size=MAX_MESSAGE_BYTES, compress=False
        )
        await connection.prepare(request)
        previous, self._socket = self._socket, connection
        self._session.pause_game()
        self._session.view.invalidate_frame()
        self._notify_tasks()
        sender = asyncio.create_task(self._send_states(connection))
        try:
            if previous is not None:
                await previous.close(code=REPLACED_CODE, drain=False)
            async for message in connection:
                if message.type == WSMsgType.ERROR or self._socket is not connection:
                    break
                self._session.handle_message(parse_message(message.data))
                self._notify_tasks()
        except MessageError as error:
            await connection.close(code=WSCloseCode.POLICY_VIOLATION, message=str(error).encode())
        finally:
            sender.cancel()
            if self._socket is connection:
                self._socket = None
                self._session.pause_game()
        return connection

    def _notify_tasks(self) -> None:
        self._has_message.set()  # first, so that the state includes a step that the input causes
        self._has_new_state.set()

    async def _send_states(self, connection: web.WebSocketResponse) -> None:
        """Only the newest state is rendered, so a slow page queues none."""
        with suppress(ConnectionError):
            while await self._has_new_state.wait() and self._socket is connection:
                self._has_new_state.clear()
                state = to_json(self._session.get_state(), inf_nan_mode="null")
                await connection.send_frame(state, WSMsgType.TEXT)
                await asyncio.sleep(_MIN_SEND_SECONDS)

    async def _run_clock(self) -> None:
        session, frame_time = self._session, time.monotonic()  # when the last frame was due
        while True:
            self._has_message.clear()
            if (interval := session.get_interval()) is None:
                await self._has_message.wait()
                frame_time = time.monotonic()
                continue
            # Input advances a frame by at most one interval, and the schedule stays the same.
            due_time = frame_time if session.view.has_unread_input else frame_time + interval
            if (delay := due_time - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_message.wait(), delay)
                continue
            frame_time = max(frame_time + interval, time.monotonic() - _MAX_LAG_SECONDS)
            session.advance_frame()
            self._has_new_state.set()
            await asyncio.sleep(0)


def _create_response(page: str) -> web.Response:
    body = page.encode(errors="replace")
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)
