"""From images to records. Only the torch backend imports torch."""
