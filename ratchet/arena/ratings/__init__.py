"""From games to ratings. `rate.rate` takes any games; `standings.standings` takes a tournament."""
