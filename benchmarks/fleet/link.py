"""The distance between kdeploy and an sshd."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial


class SlowLink:
    """A `tunnel` for asyncssh to listen on. Whatever arrives is held for a whole round trip."""

    def __init__(self, round_trip: float) -> None:
        self._round_trip = round_trip

    async def create_server(
        self, factory: Callable[[str, int], asyncio.Protocol], address: str, port: int
    ) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(
            lambda: _Delayed(factory(address, port), self._round_trip), address, port
        )


class _Delayed(asyncio.Protocol):
    def __init__(self, inner: asyncio.Protocol, round_trip: float) -> None:
        self._inner, self._round_trip = inner, round_trip
        self._loop = asyncio.get_running_loop()
        self._held: deque[tuple[float, Callable[[], None]]] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # TCP's own handshake takes one more.
        self._hold(partial(self._inner.connection_made, transport), round_trips=2)

    def data_received(self, data: bytes) -> None:
        self._hold(partial(self._inner.data_received, data))

    def connection_lost(self, error: Exception | None) -> None:
        self._hold(partial(self._inner.connection_lost, error))

    def _hold(self, event: Callable[[], None], round_trips: int = 1) -> None:
        self._held.append((self._loop.time() + round_trips * self._round_trip, event))
        if len(self._held) == 1:
            self._loop.call_at(self._held[0][0], self._release)

    def _release(self) -> None:
        _, event = self._held.popleft()
        if self._held:
            self._loop.call_at(self._held[0][0], self._release)
        event()
