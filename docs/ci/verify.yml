# Copy this to .github/workflows/verify.yml, and set TFBUILD below.
name: datasets

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # Where your team installs tfbuild from, pinned to a tag or a commit.
  TFBUILD: git+https://github.com/OWNER/tfbuild@COMMIT

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          lfs: true # verify hashes the images themselves
          fetch-depth: 2 # a pull request is checked out as a merge, whose first parent is the base

      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"

      - name: Install without TensorFlow
        run: python -m pip install "$TFBUILD#subdirectory=light"

      - name: Check that the index matches the sources
        run: tfbuild verify --no-shards

      - name: Say what changed
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        run: tfbuild diff HEAD^ --markdown >> "$GITHUB_STEP_SUMMARY"
