import json

from openai import OpenAI

client = OpenAI()
TOOLS = {
    "track": lambda order: f"Order {order} arrives on Friday.",
    "price": lambda order: f"Order {order} cost 20 euros.",
    "returns": lambda order: f"Order {order} can be sent back until June.",
}
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
SCHEMAS = [{"type": "function", "function": {"name": name, "parameters": ORDER}} for name in TOOLS]


def answer(input, prompts):
    reply = client.chat.completions.create(
        model="gpt-4.1-mini",
        messages=[
            {"role": "system", "content": prompts["desk"]},
            {"role": "user", "content": input},
        ],
        tools=SCHEMAS,
        tool_choice="required",
        parallel_tool_calls=False,
        max_tokens=32,
    )
    call = reply.choices[0].message.tool_calls[0].function
    return TOOLS[call.name](**json.loads(call.arguments))
