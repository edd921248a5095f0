"""Making a workspace, explaining its state, and keeping its work through edits and releases."""
