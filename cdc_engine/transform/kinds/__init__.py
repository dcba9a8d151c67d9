"""How each kind of model is stored and kept up to date."""
