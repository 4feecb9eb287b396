"""JSON routes, pages, live events, the operator login and public mode."""
