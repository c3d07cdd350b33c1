"""Results as text, JSON, CSV and pages. Renderers format; they work nothing out."""
