"""Settings, ratchet.toml, model ids and prices."""
