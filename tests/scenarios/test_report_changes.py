"""`tfbuild report --since` shows what changed, before and after."""

import re
import shutil

import pytest
from support import Repo, picture
from support.boxes import source
from support.curation import HALVES, photo, settings, sound, write_coco, write_voc
from support.masks import png, stripes
from support.remotes import add_remote
from support.reports import in_chromium, section, thumbnails, words

from tfbuild.model.names import SHARD_ENDINGS

VENDOR = source("coco", "../../vendor/annotations.json")
OLD_BOX, NEW_BOX = "10.0% 75.0% 60.0% 5.0%", "20.0% 70.0% 20.0% 10.0%"  # as insets


def changes(repo, since="HEAD"):
    repo.said = repo.ok("report", repo.dataset.name, "--since", since, "--output", "r.html")
    return (repo.root / "r.html").read_text()


def boxes(markup):
    return re.findall(r';inset:([^"]*)"', markup)


@pytest.fixture
def vendor(repo):
    write_coco(repo, "../../vendor", range(6))
    repo.configure(VENDOR + HALVES)
    repo.build()
    return repo


@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_correction_is_shown_before_and_after(vendor, is_tracked):
    if not is_tracked:
        vendor.write("../../vendor/.gitignore", "*")
    vendor.commit()
    assert "No example has changed" in changes(vendor)
    write_voc(vendor, "fixes/a", photo(3), "&lt;b>")
    vendor.configure(settings(vendor) + source("voc", "fixes", "override = true"))
    vendor.build()
    status, page = vendor.git("status", "--porcelain"), changes(vendor)
    assert boxes(section(page, "relabelled")) == [OLD_BOX, NEW_BOX]
    assert list(thumbnails(page)) == ["3.jpg"]
    assert "labels from datasets/d/fixes/a.xml" in words(page)
    assert "new class <b>" in words(page)
    assert vendor.git("status", "--porcelain") == status


def test_edited_and_removed_files_come_from_git_and_no_shard_is_needed(vendor):
    vendor.commit()
    (vendor.root / "vendor/0.jpg").unlink()
    write_coco(vendor, "../../vendor", range(1, 7), first_id=2, bbox=[20, 20, 40, 60])
    vendor.build()
    vendor.ok("clean")
    page = changes(vendor)
    assert boxes(section(page, "changed")) == [OLD_BOX, NEW_BOX] * 5
    assert (list(thumbnails(section(page, "removed"))), boxes(section(page, "removed"))) == (["0.jpg"], [OLD_BOX])
    assert list(thumbnails(section(page, "added"))) == ["6.jpg"]
    seen = in_chromium(vendor)
    assert (seen["overflow"], seen["requests"], seen["scripts"], seen["dead_links"]) == (0, 0, 0, 0)
    assert seen["boxes"][0]["edges"] == pytest.approx([0.05, 0.1, 0.25, 0.4], abs=0.01)


def test_what_git_never_had_comes_from_the_remote_or_is_said_to_be_lost(vendor, tmp_path):
    vendor.write("../../vendor/.gitignore", "*")
    add_remote(vendor, tmp_path / "far")
    vendor.ok("push", "--tag", "v1")
    vendor.commit()
    write_coco(vendor, "../../vendor", range(6), bbox=[20, 20, 40, 60])
    vendor.build()
    for since in ("v1", "HEAD"):
        assert boxes(changes(vendor, since)) == [OLD_BOX, NEW_BOX] * 6
    assert "v1" in vendor.fails("report", "--since", "v2", status=2)
    shutil.rmtree(tmp_path / "far")
    page = changes(vendor)
    assert (boxes(page), page.count("Its record was not found")) == ([NEW_BOX] * 6, 6)
    assert "6 of the records" in vendor.said


@pytest.mark.parametrize("container", SHARD_ENDINGS)
def test_records_are_made_again_for_every_container(vendor, container):
    vendor.configure(settings(vendor) + f'[shards]\nformat = "{container}"\n')
    vendor.build()
    vendor.commit()
    write_coco(vendor, "../../vendor", range(6), bbox=[20, 20, 40, 60])
    vendor.build()
    assert boxes(changes(vendor)) == [OLD_BOX, NEW_BOX] * 6


def test_masks_are_drawn_on_both_sides(repo):
    repo.write("images/0.jpg", photo(0, (24, 16)))
    repo.configure(source("masks", "images", 'masks = "masks/{stem}.png"\nclasses = { sea = 0, land = 1 }'))
    for values in ((0, 1), (1, 0)):
        repo.commit()
        repo.write("masks/0.png", png(stripes(*values)))
        repo.build()
    assert len(set(re.findall(r'class="mask" src="([^"]*)"', section(changes(repo), "changed")))) == 2


def test_a_large_batch_is_cut_and_hides_no_other_change(built, monkeypatch):
    monkeypatch.setattr("tfbuild.report.changes.MAX_EXAMPLES", 7)
    built.commit()
    built.fill(["cat"], range(20, 50))
    built.write("images/owl/zz.jpg", picture("owl"))
    (built.images / "dog/0.jpg").rename(built.images / "owl/was-a-dog.jpg")
    built.build()
    page = changes(built)
    assert list(thumbnails(section(page, "relabelled"))) == ["dog/0.jpg", "owl/was-a-dog.jpg"]
    assert "owl/zz.jpg" in thumbnails(section(page, "added"))
    assert "6 of 31. To keep the page small, it leaves out the other 25" in words(page)


def test_sounds_and_texts_are_shown(repo):
    repo.write("a.wav", sound(1))
    features = '[features]\naudio = { from = "file", type = "audio" }\ntext = { from = "text", type = "text" }\n'
    repo.configure('layout = "plain"\n' + source("table", "t.csv") + features)
    for text in ("wreck a nice beach", "recognise speech"):
        repo.commit()
        repo.write("t.csv", f"file,text\na.wav,{text}\n")
        repo.build()
    changed = section(changes(repo), "changed")
    assert changed.count("<audio") == 2
    assert re.search("before.*wreck a nice beach.*after.*recognise speech", words(changed))


def test_a_new_dataset_is_all_added_and_the_plain_report_names_the_files(vendor):
    vendor.commit()
    new = Repo(vendor.root, "new")
    new.configure(VENDOR)
    new.build("new")
    assert len(thumbnails(section(changes(new), "added"))) == 6
    new.ok("report", "new", "--output", "r.html")
    assert "vendor/annotations.json, image 4" in words(section((new.root / "r.html").read_text(), "examples"))
