"""Which text a model saw at which step, and replays that check it."""
