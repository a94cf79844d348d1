"""Plays the environment of an OpenEnv server, over its WebSocket (`pip install openenv`).

    OPENENV_URL=http://127.0.0.1:8000 pawl init w --env examples/openenv_environment.py:OpenEnv

Each open scenario is one session, so set the server's `max_concurrent_envs` to 64 or more. Its
`reset` must give the same task for the same seed. Subclass this to set `instructions` and
`reward_range`.

It has run against a small environment on the server of openenv 0.10.0, and not against one whose
actions are MCP tools.
"""

import json
import os
from functools import cache

import httpx
from openenv.core import GenericEnvClient

from pawl import Scenario


@cache
def action_schema(url):
    schema = httpx.get(f"{url}/schema").raise_for_status().json()["action"]
    schema["properties"].pop("metadata", None)  # Every action has it, and no task needs it.
    return schema


def shown(result):
    """The observation without its metadata, which is for the trainer and may hold the answer."""
    return {key: value for key, value in result.observation.items() if key != "metadata"}


class OpenEnv(Scenario):
    instructions = ""

    def __init__(self, seed, difficulty):
        url = os.environ["OPENENV_URL"].rstrip("/")
        parameters = action_schema(url)
        self.tools = [{"name": "act", "description": "Take an action.", "parameters": parameters}]
        self.done, self.reward, self.lost = False, 0, None
        self.client = GenericEnvClient(base_url=url).sync()
        try:
            seen = json.dumps(shown(self.client.reset(seed=seed)), ensure_ascii=False)
        except BaseException:
            self.close()
            raise
        self.request = f"{self.instructions}\n\n{seen}".strip()

    def call_tool(self, name, arguments):
        try:
            result = self.client.step(arguments)
        except RuntimeError:  # The server refused the action, and the model is told why.
            raise
        except Exception as error:  # A lost connection is not the model's failure.
            self.done, self.lost = True, error
            raise
        self.done, self.reward = result.done, self.reward + (result.reward or 0)
        return shown(result)

    def is_terminal(self):
        return self.done

    def score(self, answer):
        if self.lost:
            raise self.lost
        return self.reward

    def fingerprint(self):
        return json.dumps(self.client.state() | {"episode_id": None}, sort_keys=True)

    def close(self):
        self.client.close()
