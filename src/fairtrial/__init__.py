"""Find a better configuration of an AI agent, and prove it on held-out tasks."""
