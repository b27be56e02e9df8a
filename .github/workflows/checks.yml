name: Checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The repository's cache holds two installs of torch, so a change runs the oldest and the
        # newest Python, and the nightly run all four.
        python: >-
          ${{ fromJSON(contains('push pull_request', github.event_name)
          && '["3.11", "3.14"]' || '["3.11", "3.12", "3.13", "3.14"]') }}
    env:
      # torch takes several GB, which a runner's disk should not hold twice.
      PIP_NO_CACHE_DIR: "1"
      NIGHTLY: ${{ !contains('push pull_request', github.event_name) }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: ${{ matrix.python }}
      - name: Install OpenCV's libraries and Graphviz
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq libgl1 libglib2.0-0t64 graphviz
      # The nightly run installs afresh, and so meets new releases of the dependencies.
      - if: env.NIGHTLY != 'true'
        id: cache
        uses: actions/cache@v4
        with:
          path: .venv
          key: venv-${{ steps.python.outputs.python-version }}-${{ hashFiles('pyproject.toml', 'setup.py') }}
      # The checkout is newer than the cached install, which make would otherwise repeat.
      - if: steps.cache.outputs.cache-hit == 'true'
        run: touch .venv/installed
      - run: make install
      - if: matrix.python == '3.11'
        run: make lint lint-page
      - run: make test
      - if: env.NIGHTLY == 'true'
        run: make test-slow
