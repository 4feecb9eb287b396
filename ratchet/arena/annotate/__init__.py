"""People's blind votes, and how the jury measures up to them."""
