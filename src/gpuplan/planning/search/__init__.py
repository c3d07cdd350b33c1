"""Finding the cheapest fleet. Start at `choose`."""
