"""What will be measured, with which noise, for which part of the price. From public facts alone."""
