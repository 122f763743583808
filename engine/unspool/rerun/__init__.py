"""Recording an unmodified agent through a proxy, and running it again from the recording."""
