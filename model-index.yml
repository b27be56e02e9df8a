Import:
  - configs/dsgg/metafile.yml
  - configs/layout/metafile.yml
  - configs/sgtr/metafile.yml
