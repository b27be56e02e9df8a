"""Sources of starting weights, for `model.pretrained`. Each has `load_into(model)`."""
