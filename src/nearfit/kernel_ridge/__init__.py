"""Ridge regression on a kernel: its matrices, its fits at any size, and the learning of its metric."""
