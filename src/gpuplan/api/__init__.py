"""One function per verb. Only this layer joins the plan file, readers and planning."""
