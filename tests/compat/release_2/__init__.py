"""What commit 5ed0c04 wrote and promised, checked through public names only."""
