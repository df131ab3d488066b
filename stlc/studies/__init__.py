"""Jobs that are made of many solves or simulations."""
