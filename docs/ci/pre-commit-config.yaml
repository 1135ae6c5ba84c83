# Copy this to .pre-commit-config.yaml, then run `pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: tfbuild-verify
        name: the index matches the sources
        entry: tfbuild verify --no-shards
        language: system # the tfbuild that you build with
        pass_filenames: false
        always_run: true # or a commit that only deletes images would go unchecked
