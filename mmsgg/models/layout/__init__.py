"""The built-in model's recipe: OWL-ViT, a refiner and the layout head."""
