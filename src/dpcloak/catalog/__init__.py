"""`dpcloak.toml` as typed, frozen, public facts. Nothing here opens data."""
