"""A tool loop on the OpenAI client. Usage: python agent.py < task.txt"""

import json
import os
import subprocess
import sys
from pathlib import Path

from openai import OpenAI

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Run it.", "parameters": PARAMETERS}}]

client = OpenAI()
messages = [
    {"role": "system", "content": Path("prompts/system.md").read_text()},
    {"role": "user", "content": sys.stdin.read()},
]
for _ in range(30):
    response = client.chat.completions.create(model=os.getenv("MODEL", "gpt-5-mini"), messages=messages, tools=TOOLS)
    messages.append(reply := response.choices[0].message)
    if not reply.tool_calls:
        print(reply.content)
        break
    for call in reply.tool_calls:
        done = subprocess.run(
            json.loads(call.function.arguments)["command"], shell=True, capture_output=True, text=True
        )
        messages.append({"role": "tool", "tool_call_id": call.id, "content": done.stdout + done.stderr})
