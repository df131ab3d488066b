"""What all methods share: the compiled model, a run, a plan, and its confirmation."""
