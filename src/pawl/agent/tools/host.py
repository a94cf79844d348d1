"""Serves the functions of a user's module over MCP, in a process that can be ended."""

import asyncio
import importlib.util
import inspect
import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from pawl.agent.tools.toolbox import AT_ONCE, FunctionTool, ToolResult
from pawl.core.awaiting import awaited
from pawl.core.errors import InputError


def _load(path: Path) -> tuple[dict[str, FunctionTool], int]:
    """Imports a module, and returns its tools (`__all__`, or public functions) and `AT_ONCE`."""
    sys.path[:0] = [str(path.absolute().parent), str(Path.cwd())]
    spec = importlib.util.spec_from_file_location("_tools", path)
    if spec is None or spec.loader is None:
        raise InputError("this is not a Python file", file=path, mend="Name it NAME.py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == spec.origin]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        raise InputError(f"{type(error).__name__}: {error}", file=path, line=line) from None
    own = [n for n, f in vars(module).items() if getattr(f, "__module__", "") == spec.name]
    names = getattr(module, "__all__", [name for name in own if not name.startswith("_")])
    found = {name: getattr(module, name, None) for name in names}
    tools = {n: FunctionTool(f) for n, f in found.items() if callable(f) and not inspect.isclass(f)}
    if not tools:
        raise InputError("it defines no public function", file=path)
    if not isinstance(at_once := getattr(module, "AT_ONCE", 1), int) or at_once < 1:
        raise InputError("AT_ONCE is not a whole number from 1 up", file=path)
    return tools, at_once


async def _serve(path: Path) -> None:
    # One thread imports the module and makes every call, as an open SQLite connection demands,
    # unless the module says that its functions may run side by side.
    thread, loop = ThreadPoolExecutor(1), asyncio.get_running_loop()

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        listed = [
            types.Tool(name=name, description=f.tool.description, input_schema=f.tool.parameters)
            for name, f in tools.items()
        ]
        return types.ListToolsResult(tools=listed, _meta={AT_ONCE: at_once})

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        # The one shared event loop takes one call at a time.
        call = partial(tools[params.name].call, wait=awaited if at_once == 1 else asyncio.run)
        result: ToolResult = await loop.run_in_executor(thread, call, params.arguments or {})
        text = result.text.encode(errors="replace").decode()
        # Half of a character cannot be sent.
        whole = not result.error and text == result.text
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=text)],
            structured_content={"result": result.value} if whole else None,
            is_error=result.error,
        )

    server: Server[Any] = Server(path.name, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (asked, answers):
        # From here on, what the module prints misses the wire.
        try:
            tools, at_once = await loop.run_in_executor(thread, _load, path)
        except InputError as error:
            sys.stdout.flush()
            print(error, file=sys.stderr, flush=True)
            os._exit(2)  # The transport would wait for its input to end.
        thread = thread if at_once == 1 else ThreadPoolExecutor(at_once)
        await server.run(asked, answers, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1])))
