"""The baselines that every paper reports: the frequency prior, Motifs and VCTree."""
