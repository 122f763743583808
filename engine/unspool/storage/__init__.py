"""What unspool keeps in the user's data folder, and how files are written safely."""
