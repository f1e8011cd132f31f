"""How lists and `why` slow down as history grows."""
