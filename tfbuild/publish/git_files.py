"""The `.gitignore` and `.gitattributes` that a build puts in `records/`, unless they exist."""

from tfbuild.labels.writing import LABEL_FILES

GIT_FILES = {
    ".gitignore": (
        "# Written by tfbuild: the index and the label files belong in git, shards and caches do not.\n/*\n"
        + "".join(f"!/{name}\n" for name in (".gitignore", ".gitattributes", "index.json", "index/", *LABEL_FILES))
        + "!/index/*\n"
    ).encode(),
    ".gitattributes": (
        b"# Written by tfbuild: the index holds the hashes of its lists, so git must keep their bytes.\n"
        b"* -text -filter diff merge\nindex/* linguist-generated\n"
    ),
}
