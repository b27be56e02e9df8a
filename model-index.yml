Import:
  - configs/dsgg/metafile.yml
  - configs/sgtr/metafile.yml
