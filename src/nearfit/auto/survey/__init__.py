"""What is noticed about the rows before fitting: their order, copies, entities, and columns that leak."""
