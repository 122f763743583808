"""Getting records out of files, folders and pipes, and keeping hold of them."""
