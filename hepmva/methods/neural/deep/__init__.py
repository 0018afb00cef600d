"""Networks for lists of objects and for images. Only `trainer` and `backend` use PyTorch."""
