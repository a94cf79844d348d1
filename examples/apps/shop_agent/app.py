"""A support agent on the OpenAI Agents SDK, which speaks the Responses API.

    pawl init work --env ../../shop/shop.py:Shop --app app.py:answer --prompts prompts

In production `support` is given the shop's real functions. Here the environment gives them.
"""

from agents import Agent, Runner, function_tool


async def support(conversation, instructions, functions):
    tools = [function_tool(function) for function in functions]
    agent = Agent(name="Support", instructions=instructions, tools=tools)
    result = await Runner.run(agent, conversation, max_turns=8)
    return result.final_output


# For Pawl.
async def answer(messages, prompts, tools):
    return await support(messages, prompts["support"], tools)
