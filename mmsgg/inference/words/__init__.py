"""From words to the arrays that an open-vocabulary model reads. Nothing here needs torch."""
