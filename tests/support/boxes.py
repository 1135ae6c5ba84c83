"""What the tests of the formats with boxes share."""

from support import picture

SIZE = (200, 100)
ROW = "0 0.5 0.5 0.5 0.5\n"  # of a YOLO label file
BOX = (50, 25, 150, 75)  # that row in pixels


def source(kind, path, more=""):
    return f'[[source]]\nformat = "{kind}"\npath = "{path}"\n{more}\n'


def add_images(repo, *names):
    for name in names:
        repo.write(name, picture(name, size=SIZE))


def objects(repo, split="*"):
    """Builds, and gives each key's boxes as (class, id, xmin, ymin, xmax, ymax) in pixels."""
    repo.build()
    names = ("class/text", "class/label", "bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
    return {
        key: [
            (text.decode(), id, *(round(edge * side, 3) for edge, side in zip(edges, SIZE * 2, strict=True)))
            for text, id, *edges in zip(*(record[f"object/{name}"] for name in names), strict=True)
        ]
        for key, record in repo.by_key(split).items()
    }


def refusal(repo, status=1):
    said = " ".join(repo.fails("build", status=status).split())
    assert not repo.shards()
    return said
