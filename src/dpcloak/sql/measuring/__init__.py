"""The half of a query that talks to the curator. It sees only paid results."""
