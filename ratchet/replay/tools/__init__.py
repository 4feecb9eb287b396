"""Mock tools: they answer from a table or a recording, and never run anything."""
