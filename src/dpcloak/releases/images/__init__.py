"""Made-up labelled images."""
