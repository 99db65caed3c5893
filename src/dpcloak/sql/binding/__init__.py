"""From a syntax tree to relations, split at the noise. Nearly every refusal is made here."""
