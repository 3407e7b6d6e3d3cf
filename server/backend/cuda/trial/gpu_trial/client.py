"""Streams completions from a server on loopback.

While they flow it only reads and notes the time, so that one thread keeps up with any GPU.
"""

import json
import selectors
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from .context import Problem
from .journal import Record, objects_in

FRAME = b"data: "


@dataclass
class Stream:
    sent: float = 0.0
    first_token_at: float = 0.0
    ended: float = 0.0
    answer: bytearray = field(default_factory=bytearray)

    def frames(self) -> list[Record]:
        """The last is the result."""
        text = self.answer.decode(errors="replace")
        frames = objects_in(text)
        if not frames or frames[-1].get("stop") is not True:
            raise Problem(f"a stream did not reach its end: {text[-300:]!r}")
        return frames


@dataclass(frozen=True)
class Round:
    streams: list[Stream]
    # The share of a core that the client took.
    client_load: float


def complete(port: int, requests: list[Record], seconds: float) -> Round:
    """Sends them all at once."""
    deadline, streams = time.monotonic() + seconds, [Stream() for _ in requests]
    messages = [message(request) for request in requests]
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        address = ("127.0.0.1", port)
        sockets = [stack.enter_context(socket.create_connection(address)) for _ in requests]
        start, worked = time.monotonic(), time.process_time()
        for connection, stream, data in zip(sockets, streams, messages, strict=True):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ, (connection, stream))
            stream.sent = time.monotonic()
            connection.sendall(data)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise TimeoutError("the server did not answer in time")
            for key, _ in selector.select(1):
                connection, stream = key.data
                if not receive(connection, stream):
                    selector.unregister(connection)
        return Round(streams, (time.process_time() - worked) / (time.monotonic() - start))


def message(request: Record) -> bytes:
    # In HTTP/1.0 the answer comes in no chunks, and ends with the connection.
    body = json.dumps({**request, "stream": True})
    head = f"Host: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST /completion HTTP/1.0\r\n{head}\r\n\r\n{body}".encode()


def receive(connection: socket.socket, stream: Stream) -> bool:
    """Returns whether more may come."""
    data = connection.recv(1 << 16)
    stream.ended = time.monotonic()
    stream.answer += data
    if not stream.first_token_at and FRAME in stream.answer:
        stream.first_token_at = stream.ended
    return bool(data)
