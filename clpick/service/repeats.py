"""Answers a repeated request with the bytes of its last answer, before any routing or parsing."""

import copy
import time

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LIFETIME_SECONDS = 0.5  # with the selector's own half second, a tuner's results show within one
MOST_BYTES = 2**24
_ENTRY_BYTES = 1024  # Python's own objects

_Key = tuple[str | bytes, ...]


class RememberAnswers:
    def __init__(self, app: ASGIApp, paths: frozenset[str]) -> None:
        self._app, self._paths = app, paths
        self._answers: dict[_Key, list[Message]] = {}
        self._asking = anyio.Lock()
        self._bytes, self._expiry = 0, 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in self._paths:
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            body = await request.body()
        except ClientDisconnect:
            return None
        key = (scope["method"], scope["path"], scope["query_string"], request.headers.get("content-type", ""), body)
        if (messages := self._current().get(key)) is None:
            # The others wait as bytes, not as parsed documents, and equal requests share one answer.
            async with self._asking:
                messages = self._current().get(key) or await self._remembered(key, scope, body)
        for message in messages:
            await send({name: copy.copy(value) for name, value in message.items()})  # outer middleware may change it

    def _current(self) -> dict[_Key, list[Message]]:
        if time.monotonic() > self._expiry:
            self._answers, self._bytes, self._expiry = {}, 0, time.monotonic() + LIFETIME_SECONDS
        return self._answers

    async def _remembered(self, key: _Key, scope: Scope, body: bytes) -> list[Message]:
        # If these answers expire meanwhile, the new one is as old as they are, and is dropped with them.
        answers, messages = self._answers, await self._ask(scope, body)
        size = _ENTRY_BYTES + sum(map(len, key)) + sum(len(message.get("body", b"")) for message in messages)
        if messages[0]["status"] == 200 and self._bytes + size <= MOST_BYTES:
            answers[key] = messages
            self._bytes += size
        return messages

    async def _ask(self, scope: Scope, body: bytes) -> list[Message]:
        messages: list[Message] = []

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        async def keep(message: Message) -> None:
            messages.append(message)

        await self._app(scope, replay, keep)
        return messages
