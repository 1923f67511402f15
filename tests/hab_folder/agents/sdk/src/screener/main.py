"""A small model plans, embeddings choose a tip, and a larger model does the work."""

import asyncio
import sys

from agents import Agent, Runner
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI

TIPS = ["Read the exclusion criteria first.", "Check the patient's age and sex."]


async def best_tip(plan):
    found = await AsyncOpenAI().embeddings.create(model="text-embedding-3-small", input=[plan, *TIPS])
    query, *vectors = (each.embedding for each in found.data)
    scores = [sum(a * b for a, b in zip(query, vector, strict=True)) for vector in vectors]
    return TIPS[scores.index(max(scores))]


async def solve(task):
    async with MCPServerStdio(
        {"command": "python", "args": ["-m", "screener.server"]}, client_session_timeout_seconds=120
    ) as shell:
        planner = Agent(name="planner", instructions="Write a short plan.", model="gpt-5-nano")
        plan = (await Runner.run(planner, task)).final_output
        instructions = f"Follow this plan: {plan} Tip: {await best_tip(plan)}"
        solver = Agent(name="solver", instructions=instructions, model="gpt-5-mini", mcp_servers=[shell])
        print((await Runner.run(solver, task)).final_output)


def cli():
    asyncio.run(solve(sys.stdin.read()))
