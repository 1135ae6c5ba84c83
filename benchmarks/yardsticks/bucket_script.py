"""Lists, downloads or uploads a prefix with obstore, on 32 threads. list|download|upload URL [FOLDER]

A download keeps nothing, so it is the least that any first build has to do.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from obstore.store import from_url

verb, url, *folder = sys.argv[1:]
store = from_url(url, client_options={"allow_http": True})
with ThreadPoolExecutor(32) as pool:
    if verb == "upload":
        files = [path for path in Path(folder[0]).rglob("*") if path.is_file()]
        done = list(pool.map(lambda path: store.put(str(path.relative_to(folder[0])), path.read_bytes()), files))
    else:
        done = [each["path"] for page in store.list() for each in page]
    if verb == "download":
        done = list(pool.map(lambda key: len(store.get(key).bytes()), done))
print(len(done), "objects")
