"""What is open: finding logs, telling their formats, reading them and following them."""
