"""What each experiment trains: configs and seeds, by topic."""
