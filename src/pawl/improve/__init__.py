"""The loop. It learns from practice tasks, chooses on dev, and never sees a sealed one."""
