"""The cheapest subscriber that could be called, so that it takes little from what is measured.

POST /ok answers at once, /slow after 200 ms, and /stall after 1 s on one call in twenty. GET /calls hands
over the time of each call since it was last asked.
"""

import asyncio
import json
import random
import sys
import time

import httptools
import uvloop

calls = []
dice = random.Random(1)


def response(body):
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


HANDLED = response(b'{"outcome":"handled"}')


class Subscriber(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url = url

    def on_message_complete(self):
        if self.url == b"/calls":
            self.transport.write(response(json.dumps(calls).encode()))
            return calls.clear()
        calls.append(time.time())
        if self.url == b"/slow" or (self.url == b"/stall" and dice.random() < 0.05):
            return asyncio.get_running_loop().call_later(0.2 if self.url == b"/slow" else 1, self.answer)
        return self.answer()

    def answer(self):
        if not self.transport.is_closing():
            self.transport.write(HANDLED)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Subscriber, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
