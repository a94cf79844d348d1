"""Runs the user's own application as part of a pair. Start at `rollout.AppRollout`.

Its stored source runs in worker processes, whose requests to OpenAI's API come to a proxy on
loopback. Each request is a step of one episode, and the pair's model answers it.
"""
