"""Where the user is and what they have asked for. Plain data that needs no terminal."""
