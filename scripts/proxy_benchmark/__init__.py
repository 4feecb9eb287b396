"""Measures Ratchet beside LiteLLM, mitmproxy and a bare pass-through, all on loopback. Linux only."""
