"""`kgs.ops.launch`: a kernel as an operation on backend tensors."""
