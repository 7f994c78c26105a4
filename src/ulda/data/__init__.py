"""Data sets: their descriptions, their files, and the crops that training draws from them."""
