"""Checks the readers with PyTorch, torchdata, Grain and JAX. These take long to import, so one process runs all.

It runs in a repo with the datasets `flowers` and `captions`, and takes the path of the manual's page on training.
"""

import sys
from itertools import islice
from pathlib import Path

import numpy

import tfbuild

FLOWERS = 72
GUESSING = numpy.log(3)  # the loss


def run_example(page, first_import):
    blocks = (each.partition("```")[0] for each in Path(page).read_text().split("```python\n")[1:])
    [block] = [each for each in blocks if first_import in each]
    exec(block, names := {})
    return names


def keys(batches):
    return [key for batch in batches for key in batch["key"]]


def check_that_no_framework_is_imported():
    assert tfbuild.collate(tfbuild.open_dataset("datasets/flowers", size=(8, 8))[:2])["image"].shape == (2, 8, 8, 3)
    assert not {"torch", "tensorflow", "jax", "grain", "keras"} & set(sys.modules)


def check_pytorch(page):
    import torch

    torch.manual_seed(0)
    names = run_example(page, "import torch\n")
    batches, model = list(names["loader"]), names["model"]
    assert len(set(keys(batches))) == FLOWERS
    for batch in batches:
        assert torch.nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"]) < GUESSING
    wrapped = torch.utils.data.DataLoader(names["data"], 2, collate_fn=lambda items: tfbuild.collate(items))
    assert next(iter(wrapped))["image"].dtype == torch.uint8
    assert tfbuild.collate(names["data"][:2], tensors=True)["image"].dtype == torch.uint8
    arrays = torch.utils.data.DataLoader(names["data"], 2, collate_fn=lambda each: tfbuild.collate(each, tensors=False))
    assert not torch.is_tensor(next(iter(arrays))["image"])


def check_resuming(page):
    from torchdata.stateful_dataloader import StatefulDataLoader

    names = run_example(page, "from torchdata")
    assert keys([names["first"], *names["rest"]]) == keys(names["new_loader"]())
    data = tfbuild.open_dataset("datasets/flowers", size=(8, 8))

    def loader(workers, epoch, state=None):
        made = StatefulDataLoader(data, 16, sampler=data.sampler(), collate_fn=tfbuild.collate, num_workers=workers)
        if state:
            made.load_state_dict(state)
        made.sampler.set_epoch(epoch)
        return made

    third, fourth = keys(loader(0, 3)), keys(loader(0, 4))
    for workers in (0, 1):
        for steps in (2, 5):  # the fifth batch is the last
            begun = keys(islice(stopped := loader(workers, 3), steps))
            resumed = loader(workers, 3, stopped.state_dict())
            assert begun + keys(resumed) == third
            resumed.sampler.set_epoch(4)
            assert keys(resumed) == fourth
        list(finished := loader(workers, 3))
        assert keys(loader(workers, 4, finished.state_dict())) == fourth


def check_captions_without_collate():
    import grain
    import torch

    data = tfbuild.open_dataset("datasets/captions")
    loaders = [torch.utils.data.DataLoader(data, batch_size=2, num_workers=count) for count in (0, 1)]
    for loader in (*loaders, grain.MapDataset.source(data).batch(2)):
        assert [list(texts) for batch in loader for texts in batch["captions"]] == [list(e["captions"]) for e in data]


def check_jax(page):
    names = run_example(page, "import jax\n")
    batch = names["batch"]
    assert isinstance(batch["image"], numpy.ndarray)
    assert len(set(keys(names["batches"]))) == FLOWERS
    assert names["loss"](names["weights"], batch["image"], batch["label"]) < GUESSING - 0.1


if __name__ == "__main__":
    check_that_no_framework_is_imported()
    check_pytorch(sys.argv[1])
    check_resuming(sys.argv[1])
    assert "tensorflow" not in sys.modules
    check_captions_without_collate()
    check_jax(sys.argv[1])  # last, since a process that has started JAX must not fork
