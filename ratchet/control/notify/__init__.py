"""Tells the operator what needs them, through RATCHET_NOTIFY_WEBHOOK."""
