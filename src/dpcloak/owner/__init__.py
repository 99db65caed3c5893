"""The owner's tools. They see raw data, charge nothing, and lie outside the guarantee."""
