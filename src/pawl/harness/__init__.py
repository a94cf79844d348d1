"""The harness at work: from a request to a prompt, and from the model's text to an answer."""
