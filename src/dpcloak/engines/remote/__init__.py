"""What Spark and PostgreSQL share: tables are read in place, by SQL that guards every step."""
