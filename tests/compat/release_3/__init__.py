"""What commit 96c1d23 wrote and promised, checked through public names only."""
