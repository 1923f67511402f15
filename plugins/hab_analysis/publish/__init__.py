"""Published results: `hab export --format results` writes them, and `hab verify` checks them."""
