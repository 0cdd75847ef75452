"""What commit c7900f0 wrote and promised, checked through public names only."""
