"""Files a bank's support message in two calls of the plain `openai` client: a team, then a topic.

    pawl init work --data messages.csv --app app.py:answer --prompts prompts --app-file teams.json

The topics are 16 of the intents of Banking77 (Casanueva et al. 2020, CC BY 4.0).
"""

import json
from pathlib import Path

from openai import OpenAI

TEAMS = json.loads(Path(__file__).with_name("teams.json").read_text(encoding="utf-8"))
client = OpenAI()


def choose(what, options, instructions, message):
    schema = {
        "type": "object",
        "properties": {what: {"enum": options}},
        "required": [what],
        "additionalProperties": False,
    }
    completion = client.chat.completions.create(
        model="gpt-4.1-mini",
        messages=[
            {"role": "system", "content": instructions.format(options=", ".join(options))},
            {"role": "user", "content": message},
        ],
        response_format={"type": "json_schema", "json_schema": {"name": what, "schema": schema}},
    )
    return json.loads(completion.choices[0].message.content)[what]


def triage(message, prompts):
    team = choose("team", list(TEAMS), prompts["team"], message)
    return choose("topic", TEAMS[team], prompts["topic"], message)


# For Pawl.
def answer(input, prompts):
    return triage(input, prompts)
