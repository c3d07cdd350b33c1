"""A serving engine, its fit to load tests, and the replay of traffic on it."""
