Import:
  - configs/baselines/metafile.yml
  - configs/dsgg/metafile.yml
  - configs/egtr/metafile.yml
  - configs/layout/metafile.yml
  - configs/reltr/metafile.yml
  - configs/sgtr/metafile.yml
