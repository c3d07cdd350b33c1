"""What one replica sustains, and how many replicas a load needs."""
