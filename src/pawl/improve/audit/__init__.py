"""Why attempts failed, and which successes and references not to trust."""
