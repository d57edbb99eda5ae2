"""A server on the official `mcp` package: mcp_server.py stdio|http stateless|handshake [SOCKET_FD [json|400]]

It appends what it sees to the file `events` in its working folder.
"""

import os
import socket
import sys

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata

PAGE = 4
TOKEN = "Bearer let-me-in"


def note(event):
    with open("events", "a") as file:
        print(event, file=file)


def declare(name, properties=None, **hints):
    schema = {"type": "object", "properties": properties or {}}
    annotations = types.ToolAnnotations(**hints)
    return types.Tool(name=name, description=f"The {name} tool", input_schema=schema, annotations=annotations)


def say(text, **more):
    return types.CallToolResult(content=[types.TextContent(text=text)], **more)


class Fixture(Server):
    def __init__(self):
        self.bus = InMemorySubscriptionBus()
        self.arrivals = 0
        self.tools = [
            declare("echo", {"text": {"type": "string", "x-mcp-header": "Text"}}, read_only_hint=True),
            declare("about", destructive_hint=False),
            declare("bad.mark", {"ratio": {"type": "number", "x-mcp-header": "Ratio"}}),
            *map(declare, ("crash", "fail", "grow", "meet", "picture", "ping", "reject", "resume", "slow")),
        ]
        super().__init__(
            "fixture",
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_subscriptions_listen=ListenHandler(self.bus),
        )

    def create_initialization_options(self, *_, **__):
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def list_tools(self, context, params):
        cursors = [None, "", "third", "fourth", None]
        page = cursors.index(params.cursor if params else None)
        tools = self.tools[page * PAGE : (page + 1) * PAGE]
        return types.ListToolsResult(tools=tools, next_cursor=cursors[page + 1])

    async def call_tool(self, context, params):
        note(params.name)
        arguments, session = params.arguments or {}, context.session
        match params.name:
            case "echo":
                return say(arguments["text"] * arguments.get("times", 1))
            case "about":
                about = {"pid": os.getpid(), "version": session.protocol_version, "folder": os.getcwd()}
                return say("About me", structured_content=about | {"environment": dict(os.environ)})
            case "crash":
                os._exit(3)
            case "fail":
                return say("the lamp is unplugged", is_error=True)
            case "grow":
                self.tools.append(declare("grown"))
                await self.bus.publish(ToolsListChanged())
                await session.send_tool_list_changed()
            case "meet":
                self.arrivals += 1
                while self.arrivals < arguments["of"]:
                    await anyio.sleep(0.01)
                return say(arguments["text"])
            case "picture":
                image = types.ImageContent(data="AAAA", mime_type="image/png")
                return types.CallToolResult(content=[types.TextContent(text="Look:"), image])
            case "ping" if session.can_send_request:
                on_this_stream = ServerMessageMetadata(related_request_id=context.request_id)
                await session.send_request(types.PingRequest(), types.EmptyResult, metadata=on_this_stream)
            case "reject":
                raise MCPError(types.INVALID_PARAMS, "no such room")
            case "resume" if session.protocol_version >= "2026" and params.request_state != "halfway":
                return types.InputRequiredResult(request_state="halfway")
            case "slow":
                try:
                    await anyio.sleep(600)
                finally:
                    note("cancelled")
        return say("done")


async def serve_stdio(server, era):
    options = server.create_initialization_options()
    async with stdio_server() as (incoming, outgoing):
        if era == "stateless":
            await server.run(incoming, outgoing, options)
        else:
            await serve_loop(server, incoming, outgoing, lifespan_state={}, init_options=options)


def serve_http(server, era, descriptor, style="events"):
    app = server.streamable_http_app(json_response=style == "json")

    async def gate(scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            note(scope["method"])
            if headers.get(b"authorization") != TOKEN.encode():
                await send({"type": "http.response.start", "status": 401})
                return await send({"type": "http.response.body"})
            if era == "handshake" and headers.get(b"mcp-protocol-version", b"") >= b"2026":
                del headers[b"mcp-protocol-version"]  # The package picks its era by this header.
                scope["headers"] = list(headers.items())

        async def as_older_servers_do(message):
            if message.get("status") == 404:
                note("400")
                message["status"] = 400
            await send(message)

        return await app(scope, receive, as_older_servers_do if style == "400" else send)

    uvicorn.Server(uvicorn.Config(gate, log_level="error")).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        anyio.run(serve_stdio, Fixture(), sys.argv[2])
    else:
        serve_http(Fixture(), *sys.argv[2:])
