"""A provider on a real loopback socket that keeps its own bill, at $1 a million tokens in and $10 out."""

import asyncio
import json
import threading
from decimal import Decimal

from aiohttp import web

KEY = "acme-key-5f2c9d81e7b34a60"


def cost(tokens_in, tokens_out):
    return Decimal(tokens_in + 10 * tokens_out) / 10**6


def text(content):
    return {"role": "assistant", "content": content}


def tool_call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": function}],
    }


class Upstream:
    """Set `model` to choose what it says, or `handler` to take over a request altogether."""

    def __init__(self):
        self.bill = Decimal(0)
        self.requests = []
        self.headers = []
        self.delay = 0
        self.output_tokens = 20
        self.model = lambda body: text("Hello.")
        self.handler = None
        # Answers GET requests.
        self.pages = None
        # While this is clear, replies are held back.
        self.open = threading.Event()
        self.open.set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def stop(self):
        self.open.set()
        self._call(self._runner.cleanup())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("POST", "/{path:.*}", self._handle)
        app.router.add_route("GET", "/{path:.*}", self._get)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _get(self, request):
        if self.pages is None:
            raise web.HTTPMethodNotAllowed("GET", ["POST"])
        return self.pages(request)

    async def _handle(self, request):
        body = json.loads(await request.read())
        self.requests.append(body)
        self.headers.append(request.headers)
        if self.handler:
            return await self.handler(request, body)
        return await self.answer(request, body)

    async def answer(self, request, body):
        raw = await request.read()
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        tokens_in, tokens_out = max(1, len(raw) // 4), min(self.output_tokens, limit)
        self.bill += cost(tokens_in, tokens_out)
        usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
        message = self.model(body)
        await asyncio.sleep(self.delay)
        while not self.open.is_set():
            await asyncio.sleep(0.01)
        head = {"id": f"reply-{len(self.requests)}", "model": body["model"], "created": 1}
        finish = "tool_calls" if message.get("tool_calls") else "stop"
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return web.json_response(
                head | {"object": "chat.completion", "choices": [choice], "usage": usage}
            )
        calls = [call | {"index": at} for at, call in enumerate(message.get("tool_calls", ()))]
        chunks = [
            {"choices": [{"index": 0, "delta": message | {"tool_calls": calls or None}}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        ]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for chunk in chunks:
            await response.write(f"data: {json.dumps(head | chunk)}\n\n".encode())
            await asyncio.sleep(self.delay)
        await response.write(b"data: [DONE]\n\n")
        return response
