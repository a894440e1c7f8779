"""A small loopback server that speaks the three model APIs, and fails on request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai

import fairtrial as ft

KEY = "test-credential-0123456789"
PRICES = {
    name: ft.Price(input=scale, output=4 * scale, cache_read=scale / 10, cache_write=2 * scale)
    for name, scale in {"small": 1, "medium": 4, "large": 10}.items()
}
# 100 tokens in, of which 40 are cached, and 10 out, of which 4 are reasoning.
CHAT = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
CHAT |= {
    "prompt_tokens_details": {"cached_tokens": 40},
    "completion_tokens_details": {"reasoning_tokens": 4},
}
RESPONSES = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
RESPONSES |= {
    "input_tokens_details": {"cached_tokens": 40},
    "output_tokens_details": {"reasoning_tokens": 4},
}
MESSAGES = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10}
SMALL_CALL = (60 * 1 + 40 * 0.1 + 10 * 4) / 1e6


class Server(ThreadingHTTPServer):
    """`fault(body)` may give a status, "cut" or "no usage". `answer(body)` gives the text."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.fault = lambda body: None
        self.answer = lambda body: "hello there"
        self.usage = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def client(self, kind=openai.OpenAI, **options):
        url = self.url + ("" if kind in (anthropic.Anthropic, anthropic.AsyncAnthropic) else "/v1")
        return ft.metered(kind(base_url=url, api_key=KEY), **{"prices": PRICES} | options)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        fault = self.server.fault(body)
        if isinstance(fault, int | tuple):
            status, code, *message = fault if isinstance(fault, tuple) else (fault, "error")
            error = {"error": {"code": code, "message": "".join(message) or f"refused for {KEY}"}}
            return self.send(status, json.dumps(error), "application/json")
        api = {"completions": chat, "responses": responses, "messages": messages}
        make = api[self.path.partition("?")[0].rpartition("/")[2]]
        whole, events = make(body, self.server.answer(body), fault != "no usage", self.server.usage)
        if not body.get("stream"):
            return self.send(200, json.dumps(whole), "application/json")
        lines = [
            (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
            for each in events
        ] + ["data: [DONE]\n\n"] * (make is chat)
        return self.send(200, "".join(lines[:1] if fault == "cut" else lines), "text/event-stream")

    def send(self, status, text, kind):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(text.encode()))
        self.send_header("retry-after-ms", 1)
        self.end_headers()
        self.wfile.write(text.encode())


def chat(body, text, counted, more):
    head = {"id": "chat-1", "object": "chat.completion", "created": 1, "model": body["model"]}
    message = {"role": "assistant", "content": text}
    usage = {"usage": CHAT | more} if counted else {}
    events = [
        head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    ]
    if counted and body.get("stream_options", {}).get("include_usage"):
        events.append(head | usage | {"choices": []})
    return head | usage | {
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]
    }, events


def responses(body, text, counted, more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "content": content}]
    whole = {"id": "resp-1", "output": output, "usage": RESPONSES | more if counted else None}
    return whole, [
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.completed", "response": whole},
    ]


def messages(body, text, counted, more):
    head = {"id": "msg-1", "type": "message", "role": "assistant", "model": body["model"]}
    usage = MESSAGES | more if counted else {}
    return head | {
        "content": [{"type": "text", "text": text}],
        "usage": usage,
        "stop_reason": "end_turn",
    }, [
        {
            "type": "message_start",
            "message": head | {"content": [], "usage": usage | {"output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 10},
        },
        {"type": "message_stop"},
    ]


def ask(client, api, model, prompt="Say hello.", *, stream=False, max_tokens=12):
    """The reply's text; a coroutine of it for an async client."""
    said = [{"role": "user", "content": prompt}]
    if api == "responses":
        reply = client.responses.create(
            model=model, input=prompt, max_output_tokens=max_tokens, stream=stream
        )
    else:
        resource = client.chat.completions if api == "chat" else client.messages
        reply = resource.create(model=model, messages=said, max_tokens=max_tokens, stream=stream)

    def text(parts):
        if api == "chat":
            return "".join(
                (p.choices[0].delta if stream else p.choices[0].message).content or ""
                for p in parts
            )
        if not stream:
            return parts[0].output_text if api == "responses" else parts[0].content[0].text
        deltas = [
            p.delta
            for p in parts
            if p.type in ("response.output_text.delta", "content_block_delta")
        ]
        return "".join(getattr(each, "text", each) for each in deltas)

    async def later():
        return text([part async for part in await reply] if stream else [await reply])

    return later() if hasattr(reply, "__await__") else text(list(reply) if stream else [reply])


WAYS = [
    (kind, api, stream)
    for kinds, apis in (
        ((openai.OpenAI, openai.AsyncOpenAI), ("chat", "responses")),
        ((anthropic.Anthropic, anthropic.AsyncAnthropic), ("messages",)),
    )
    for kind in kinds
    for api in apis
    for stream in (False, True)
]
