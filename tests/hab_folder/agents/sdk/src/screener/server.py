"""An MCP server with a shell, over standard input and output."""

import subprocess

from mcp.server.mcpserver import MCPServer

server = MCPServer("shell")


@server.tool()
def bash(command: str) -> str:
    """Run a shell command."""
    done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.stdout + done.stderr


server.run()
