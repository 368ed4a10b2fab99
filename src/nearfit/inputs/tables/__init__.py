"""Tables as people save them: from bytes, to cells, to typed columns, and back out."""
