"""Costs, exact samplers and mechanisms. Nothing here imports the rest of dpcloak."""
