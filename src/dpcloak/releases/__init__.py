"""Results other than SQL answers. Each method has a half that measures, and one that sees only noise."""
