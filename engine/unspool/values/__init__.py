"""JSON values: reading, writing, addressing, comparing and editing them."""
