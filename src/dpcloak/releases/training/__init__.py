"""What models and generators that are trained by DP-SGD have in common."""
