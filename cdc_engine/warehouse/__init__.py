"""One small adapter per database engine. Adapters hold no history or model logic."""
