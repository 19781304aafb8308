"""`kraino serve`: a JSON API and one web page."""
