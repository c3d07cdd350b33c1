"""The web app: the same verbs over HTTP, and pages that call them."""
