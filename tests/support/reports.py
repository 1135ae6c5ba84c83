"""Writes a report, and reads it as text or in a browser."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import pytest
from PIL import Image

from support import HANG

# The page allows no script, so a page around it does the measuring.
PROBE = """<iframe src="r.html" width="WIDTH" height="900" style="border: 0"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const edges = box => {
    const b = box.getBoundingClientRect(), i = box.closest(".picture").querySelector("img").getBoundingClientRect();
    return [(b.left - i.left) / i.width, (b.top - i.top) / i.height,
            (b.right - i.left) / i.width, (b.bottom - i.top) / i.height];
  };
  const colour = element => frames[0].getComputedStyle(element).getPropertyValue("--colour");
  const isShown = element => element.getClientRects().length > 0;
  const seen = {
    shapes: all("img").map(image => [image.naturalWidth / image.naturalHeight, image.width / image.height]),
    boxes: all(".box").map(box => ({name: box.textContent, edges: edges(box), colour: colour(box)})),
    tags: all(".box span").filter(isShown).map(tag => ({name: tag.textContent, edges: edges(tag)})),
    swatches: all(".key").map(key => [key.textContent, colour(key.firstChild)]),
    legend: all(".legend bdi").map(name => name.textContent),
    scripts: all("script, [onerror]").length,
    requests: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    dead_links: all("a").filter(link => !page.getElementById(link.hash.slice(1))).length,
  };
  all(".legend input").at(-1)?.click();
  seen.of_last_class = all("figure").filter(isShown).map(figure => figure.querySelector("img").alt);
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def report(repo):
    repo.ok("report", repo.dataset.name, "--output", "r.html")
    return (repo.root / "r.html").read_text()


def section(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup.rpartition("</style>")[2])).split())


def thumbnails(markup):
    found = re.findall(r'<img src="data:image/jpeg;base64,([^"]*)" alt="([^"]*)"', markup)
    return {html.unescape(key): Image.open(io.BytesIO(base64.b64decode(data))) for data, key in found}


def overlays(markup):
    found = re.findall(r'alt="([^"]*)">\s*<img class="mask" src="data:image/png;base64,([^"]*)"', markup)
    return {html.unescape(key): Image.open(io.BytesIO(base64.b64decode(data))) for key, data in found}


def swatches(markup):
    """Returns every colour that each name has, as red, green and blue."""
    colours = {}
    for colour, name in re.findall(r'<i style="--colour:#(\w{6})"></i><bdi>([^<]*)</bdi>', markup):
        colours.setdefault(html.unescape(name), set()).add(tuple(bytes.fromhex(colour)))
    return colours


def in_chromium(repo, width=380):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    assert program, "CI needs Chromium"
    (repo.root / "probe.html").write_text(PROBE.replace("WIDTH", str(width)))
    quiet = "gpu quic background-networking component-update sync dev-shm-usage"
    flags = ["--headless", "--no-first-run", *(f"--disable-{each}" for each in quiet.split())]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"]
    flags += [f"--user-data-dir={repo.root / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [program, *flags, "--dump-dom", (repo.root / "probe.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG, check=True)
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout)[1]))
