"""Pure rendering: what was gathered goes in, and something for Rich to print comes out."""
