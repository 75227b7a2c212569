"""What every layer shares: errors, model files and their schemas, and undoing a call."""
