"""One `InstructionSet` in each file. `processor.py` lists them."""
