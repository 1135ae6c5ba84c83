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
  # A source with lfs = true is verified from its pointers. Make this empty if some source in Git LFS lacks that key.
  NOT_FETCHED: "*.jpg,*.jpeg,*.JPG,*.JPEG,*.png,*.PNG,*.webp,*.tif,*.tiff,*.bmp"

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # a pull request is checked out as a merge, whose first parent is the base

      - name: Fetch from Git LFS all but the images
        run: git lfs pull --exclude "$NOT_FETCHED"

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

      # An image that NOT_FETCHED leaves in Git LFS is named on the page, and has no picture.
      - name: Draw what changed
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        run: |
          for settings in datasets/*/dataset.toml; do
            name=$(basename "$(dirname "$settings")")
            tfbuild report "$name" --since HEAD^ --output "$RUNNER_TEMP/changes/$name.html"
          done

      - name: Attach the pictures
        id: pictures
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        uses: actions/upload-artifact@v6
        with:
          name: changes
          path: ${{ runner.temp }}/changes

      - name: Link to the pictures
        if: ${{ !cancelled() && steps.pictures.outputs.artifact-url }}
        env:
          URL: ${{ steps.pictures.outputs.artifact-url }}
        run: printf '\n[The changes as pictures](%s)\n' "$URL" >> "$GITHUB_STEP_SUMMARY"
