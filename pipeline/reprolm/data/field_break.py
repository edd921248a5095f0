"""What download puts between a protected record's fields, so that filter can judge each alone."""

FIELD_BREAK = "\n\u2029\n"
