"""Reads and writes OpenAI's Chat Completions and Responses APIs, with no server of its own."""
